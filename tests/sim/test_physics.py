import numpy as np
import pytest

from sb3_banana.sim import physics, scene
from sb3_banana.sim.scene import COS, HEADING, SIN, VX, VZ, Action, X, Y, Z
from sb3_banana.sim.world import World


def empty_floor(x=0.0, z=0.0, heading=0.0, **switches):
    """The agent at rest, with every banana at rest in a far corner."""
    world = World(**switches)
    world.reset(seed=0)
    world.bananas[:, [X, Y, Z]] = -45, scene.BANANA_REST_HEIGHT, -45
    world.agent[[X, Y, Z]] = x, scene.AGENT_REST_HEIGHT, z
    physics.face(world.agent, heading)
    return world


def place(world, index, x, z, yaw=90.0):
    world.bananas[index, [X, Z]] = x, z
    physics.face(world.bananas[index], yaw)


def speeds(world, action, steps):
    return [(world.step(action), np.hypot(*world.agent[[VX, VZ]]))[1] for _ in range(steps)]


def test_the_agent_speeds_up_and_skids_as_the_scenes_rules_say():
    world = empty_floor(z=-40)
    assert speeds(world, Action.FORWARD, 6) == pytest.approx([6.891, 9.279, 10.286, 10.711, 10.891, 10.966], abs=1e-3)
    assert speeds(world, Action.FORWARD, 20)[-1] == pytest.approx(11.0215, abs=1e-4)
    assert speeds(world, Action.LEFT, 5) == pytest.approx([4.512, 3.149, 1.852, 0.619, 0], abs=1e-3)
    assert (world.agent[HEADING], world.agent[X]) == (210, 0)


@pytest.mark.parametrize(("indices", "reward"), [([0], 1), ([30], -1), ([0, 1], 2), ([0, 30], 0)])
def test_bananas_pay_once_and_drop_in_elsewhere(indices, reward):
    world = empty_floor()
    for index in indices:
        place(world, index, 0, 1.05)
    assert world.step(Action.LEFT) == reward
    assert world.yellow_eaten + world.blue_eaten == len(indices)
    assert (world.bananas[indices, Y] > 3.8).all() and (world.bananas[indices, HEADING] == 90).all()
    assert sum(world.step(Action.LEFT) for _ in range(8)) == 0
    assert (world.bananas[indices, Y] == scene.BANANA_REST_HEIGHT).all()


def test_a_banana_beyond_the_contact_gap_is_not_eaten():
    world = empty_floor()
    place(world, 0, 0, 0.5 + scene.BANANA_HALF_WIDTH + 0.021)
    assert world.step(Action.BACKWARD) == 0


def test_a_bite_passes_a_third_of_the_speed_to_the_banana():
    world = empty_floor()
    world.agent[[VX, VZ]] = 3, 9
    physics.collide(world.agent, world.bananas[0], 0.0, 1.0)
    assert [*world.agent[[VX, VZ]], *world.bananas[0, [VX, VZ]]] == pytest.approx([2, 6, 2, 6])


@pytest.mark.parametrize("slowdown", [True, False])
def test_the_bites_slowdown_can_be_switched_off(slowdown):
    world = empty_floor(bite_slowdown=slowdown)
    place(world, 0, 0, 8)
    assert (speeds(world, Action.FORWARD, 12) != speeds(empty_floor(), Action.FORWARD, 12)) == slowdown
    assert world.yellow_eaten == 1


@pytest.mark.parametrize(("heading", "friction", "slides"), [(30, True, False), (70, True, True), (30, False, True)])
def test_a_wall_stops_the_agent_which_sticks_unless_it_comes_at_a_slant(heading, friction, slides):
    world = empty_floor(z=48, heading=heading, wall_friction=friction)
    assert (speeds(world, Action.FORWARD, 15)[-1] > 1) == slides
    assert world.agent[Z] == pytest.approx(49.5 - 0.5 * (world.agent[SIN] + world.agent[COS]))


def marched_ray(world, bearing):
    """The slow twin of a sphere cast: move the sphere on by its distance to the nearest solid, until it touches."""
    angle = np.radians(world.agent[HEADING] + bearing)
    bananas = world.bananas
    half = [scene.BANANA_HALF_LENGTH, scene.BANANA_HALF_WIDTH, scene.BANANA_HALF_HEIGHT]
    travelled, overlapped = 0.0, None
    while travelled <= 50:
        x, z = world.agent[[X, Z]] + travelled * np.array([np.sin(angle), np.cos(angle)])
        dx, dz, dy = x - bananas[:, X], z - bananas[:, Z], world.agent[Y] - bananas[:, Y] - scene.BANANA_BOX_RISE
        local = np.c_[dx * bananas[:, SIN] + dz * bananas[:, COS], dx * bananas[:, COS] - dz * bananas[:, SIN], dy]
        gaps = np.linalg.norm(np.maximum(abs(local) - half, 0), axis=1) - 0.5
        overlapped = gaps <= 0 if overlapped is None else overlapped
        gaps = np.append(np.where(overlapped, np.inf, gaps), 49 - max(abs(x), abs(z)))
        if gaps.min() < 1e-7:
            return [*np.eye(4)[[0, 2, 1][gaps.argmin() // 30]], travelled / 50]
        travelled += gaps.min()
    return [0, 0, 0, 1, 0]


@pytest.mark.parametrize("seed", range(3))
def test_rays_agree_with_a_marched_sphere(seed):
    world, rng = World(), np.random.default_rng(seed)
    world.reset(seed)
    for step in range(60):
        if step % 6 == 0:
            expected = [value for bearing in scene.RAY_BEARINGS for value in marched_ray(world, bearing)]
            np.testing.assert_allclose(world.observe()[:35], expected, atol=1e-5)
        world.step(rng.choice(4, p=[0.7, 0, 0.1, 0.2]))


def test_nothing_leaves_the_arena():
    world, rng = World(), np.random.default_rng(0)
    world.reset(0)
    for action in rng.choice(4, 20_000, p=[0.8, 0.05, 0.05, 0.1]):
        world.step(action)
        assert abs(world.agent[[X, Z]]).max() <= 49 + 1e-9
    assert world.yellow_eaten > 50 and abs(world.bananas[:, [X, Z]]).max() < 49
