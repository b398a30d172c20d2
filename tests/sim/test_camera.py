"""At 84 pixels, a slope of 1 is 42 / tan(20 degrees) = 115.39 pixels from the middle. Pixel i's centre is i + 0.5."""

import numpy as np
import pytest

from sb3_banana.sim import camera, physics, scene
from sb3_banana.sim.camera import photograph
from sb3_banana.sim.scene import COS, SIN, X, Y, Z
from sb3_banana.sim.world import World

YELLOW, BLUE = 0, scene.N_YELLOW
REST = scene.BANANA_REST_HEIGHT


def arrange(x=0.0, z=0.0, heading=0.0, bananas=()):
    """The agent on the floor, so the camera is at y = 2. Bananas are (index, x, y, z, yaw); the rest are far above."""
    world = World()
    world.agent[[X, Y, Z]] = x, scene.AGENT_REST_HEIGHT, z
    physics.face(world.agent, heading)
    world.bananas[:, Y] = 1000.0
    for index, *position, yaw in bananas:
        world.bananas[index, [X, Y, Z]] = position
        physics.face(world.bananas[index], yaw)
    return world


def coloured(image, colour):
    return (image == colour).all(axis=-1)


def yellow(image):
    return coloured(image, camera.YELLOW) | coloured(image, camera.STALK)


def blue(image):
    return image[..., 2].astype(int) > image[..., 0].astype(int) + 30


def extent(mask):
    """First row, last row, first column, last column."""
    rows, columns = np.nonzero(mask)
    return rows.min(), rows.max(), columns.min(), columns.max()


@pytest.mark.parametrize(
    ("distance", "first_row", "last_row"),
    [
        (20.0, 25, 50),  # 42 - 115.39 * 3 / 20 = 24.69 and 42 + 115.39 * 1.5 / 20 = 50.65
        (49.5, 35, 44),  # 35.01 and 45.497
        (0.5, 0, 83),
    ],
)
def test_a_wall_ahead_runs_from_3_above_the_camera_to_1_5_below(distance, first_row, last_row):
    image = photograph(arrange(z=49.5 - distance))
    wall = coloured(image, camera.LIT_WALL)
    assert extent(wall) == (first_row, last_row, 0, 83)
    assert wall[first_row : last_row + 1].all()
    assert coloured(image[:first_row], camera.SKY).all()


@pytest.mark.parametrize(
    ("heading", "colour"),
    [(0, camera.LIT_WALL), (90, camera.SHADED_WALL), (180, camera.SHADED_WALL), (270, camera.LIT_WALL)],
)
def test_the_walls_that_face_the_light_are_lit(heading, colour):
    assert coloured(photograph(arrange(heading=heading))[42], colour).all()


def test_a_corner_is_where_its_bearing_puts_it():
    # The corner at (49.5, 49.5) is 10 degrees right of the heading: 42 + 115.39 * tan(10 degrees) = 62.35
    horizon = photograph(arrange(heading=35))[42]
    assert coloured(horizon[:62], camera.LIT_WALL).all()
    assert coloured(horizon[62:], camera.SHADED_WALL).all()


def test_the_floor_darkens_towards_the_agent():
    floor = photograph(arrange())[45:, 42].astype(int)
    assert (tuple(floor[0]), tuple(floor[-1])) == (camera.FAR_FLOOR, camera.NEAR_FLOOR)
    assert (np.diff(floor, axis=0) <= 0).all()


@pytest.mark.parametrize(("heading", "x", "z"), [(0, 2, 10), (90, 10, -2), (180, -2, -10), (270, -10, 2)])
def test_a_banana_10_ahead_and_2_to_the_right_is_where_the_projection_puts_it(heading, x, z):
    # At 840 pixels a unit is 115.39 wide at this depth. Its origin is 1.101 below the camera. Rows: 420 + 115.39 *
    # (1.101 - 0.32) = 510 to 420 + 115.39 * (1.101 + 0.43) = 597. Columns: 420 + 115.39 * (2 -+ 1.125) = 521 to 781.
    mask = yellow(photograph(arrange(heading=heading, bananas=[(YELLOW, x, REST, z, heading + 90)]), 840))
    assert extent(mask) == pytest.approx((510, 597, 521, 781), abs=1)
    assert not mask[515:535, 651].any(), "its tips point up, so it is hollow between them"


def test_a_banana_seen_end_on_is_half_a_unit_wide():
    mask = blue(photograph(arrange(bananas=[(BLUE, 0, REST, 10, 0)]), 840))
    assert extent(mask)[2:] == pytest.approx((420 - 29, 420 + 29), abs=1)


@pytest.mark.parametrize(("yellow_z", "blue_z"), [(10.0, 10.7), (10.7, 10.0)])
def test_the_nearer_banana_hides_the_further_one(yellow_z, blue_z):
    both = [(YELLOW, 0, REST, yellow_z, 90), (BLUE, 0, REST, blue_z, 90)]
    image = photograph(arrange(bananas=both))
    alone = yellow(photograph(arrange(bananas=both[:1]))), blue(photograph(arrange(bananas=both[1:])))
    overlap = alone[0] & alone[1]
    assert overlap.sum() > 20
    assert (yellow if yellow_z < blue_z else blue)(image)[overlap].all()


def test_a_falling_banana_shows_above_the_horizon_and_one_behind_does_not_show():
    assert extent(yellow(photograph(arrange(bananas=[(YELLOW, 0, REST + 3, 10, 90)]))))[1] < 42
    assert not yellow(photograph(arrange(bananas=[(YELLOW, 0, 2, -5, 90)]))).any()


def cast_every_ray_at_every_ball(world, size):
    """The slow twin, in world coordinates and with no culling. Returns masks of yellow and of blue."""
    agent = world.agent
    slopes = ((np.arange(size) + 0.5) / size * 2 - 1) * np.tan(np.radians(20))
    forward, right = np.array([agent[SIN], 0, agent[COS]]), np.array([agent[COS], 0, -agent[SIN]])
    rays = forward + slopes[None, :, None] * right - slopes[:, None, None] * np.array([0, 1, 0])
    lengths = np.linalg.norm(rays, axis=-1, keepdims=True)
    depths = []
    for banana in world.bananas:
        balls = np.stack([camera.BALL_ALONG * banana[SIN], camera.BALL_UP, camera.BALL_ALONG * banana[COS]], axis=1)
        centres = banana[[X, Y, Z]] + balls - agent[[X, Y, Z]] - [0, 1, 0]
        along = rays / lengths @ centres.T
        inside = camera.BALL_RADIUS**2 - ((centres**2).sum(axis=1) - along**2)
        depth = (along - np.sqrt(np.abs(inside))) / lengths
        depths.append(np.where((inside >= 0) & (depth >= 0.3), depth, np.inf).min(axis=-1))
    nearest_yellow, nearest_blue = np.min(depths[: scene.N_YELLOW], axis=0), np.min(depths[scene.N_YELLOW :], axis=0)
    return nearest_yellow < nearest_blue, nearest_blue < nearest_yellow


@pytest.mark.parametrize("seed", range(6))
def test_culling_loses_no_pixel_even_of_bananas_that_cross_the_edge_or_the_near_plane(seed):
    random = np.random.default_rng(seed)
    spread = 3.0 + 2 * seed
    places = random.uniform([-spread, REST, -spread, 0], [spread, 4, spread, 360], (scene.N_BANANAS, 4))
    world = arrange(heading=random.uniform(0, 360), bananas=[(index, *place) for index, place in enumerate(places)])
    image = photograph(world, 41)
    expected_yellow, expected_blue = cast_every_ray_at_every_ball(world, 41)
    assert (expected_yellow | expected_blue).any()
    np.testing.assert_array_equal(yellow(image), expected_yellow)
    np.testing.assert_array_equal(blue(image), expected_blue)


def test_seed_0_looks_like_the_real_players_first_frame():
    # Read from the frame in Navigation_Pixels.ipynb of github.com/cwiz/DRLND-Project-Navigation
    world = World()
    world.reset(0)
    image = photograph(world)
    wall_top = (~coloured(image, camera.SKY)).argmax(axis=0)
    assert wall_top[[0, 20, 44, 60, 83]] == pytest.approx([27, 30, 33, 35, 37], abs=1)
    assert extent(yellow(image)) == pytest.approx((54, 58, 51, 66), abs=1)
    assert extent(blue(image[:70])) == pytest.approx((50, 53, 69, 79), abs=1)


@pytest.mark.parametrize("size", [0, -1, camera.MAX_SIZE + 1])
def test_a_size_out_of_range_is_refused(size):
    with pytest.raises(ValueError, match="from 1 to 4096"):
        photograph(arrange(), size)
