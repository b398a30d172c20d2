import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageColor

from sb3_banana.rendering import picture, views
from sb3_banana.rendering.viewer import Viewer
from sb3_banana.sim import scene
from sb3_banana.sim.camera import photograph
from sb3_banana.sim.world import World

pytestmark = pytest.mark.filterwarnings("error")


def is_near(frame, at, colour, reach=1):
    """Whether a pixel within ``reach`` of ``at`` has about this colour."""
    x, y = np.round(at).astype(int)
    patch = frame[y - reach : y + reach + 1, x - reach : x + reach + 1].astype(int)
    return np.abs(patch - ImageColor.getrgb(colour)).max(axis=2).min() < 30


def inside(frame, box):
    return frame[box.top : box.bottom, box.left : box.right]


def started(world, observation=None):
    viewer = Viewer("rgb_array", world)
    viewer.start(world.observe() if observation is None else observation)
    return viewer


@pytest.fixture
def world():
    """The agent at x = -20, z = 10, facing +x. A yellow banana lies ahead, a blue one 45 degrees to its right."""
    world = World()
    world.reset(0)
    world.agent[:] = (-20, scene.AGENT_REST_HEIGHT, 10, 0, 0, 0, 90, 1, 0)
    world.bananas[:] = (-45, scene.BANANA_REST_HEIGHT, -45, 0, 0, 0, 0, 0, 1)
    world.bananas[0, [scene.X, scene.Z]] = (10, 10)
    world.bananas[-1, [scene.X, scene.Z]] = (0, -10)
    return world


@pytest.mark.parametrize("env_id", ["Banana-v0", "BananaMemory-v0", "VisualBanana-v0"])
def test_every_env_gives_frames_fit_for_video_with_the_camera_beside_the_arena(env_id):
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    kept = first.copy()
    env.step(2)
    frame = env.render()
    assert frame.dtype == np.uint8 and frame.shape[0] % 16 == frame.shape[1] % 16 == 0 and frame.shape[2] == 3
    assert np.array_equal(first, kept) and not np.array_equal(first, frame)
    camera = photograph(env.unwrapped.world, picture.UPPER_PANEL.width).astype(int)
    assert (np.abs(inside(frame, picture.UPPER_PANEL) - camera).max(axis=2) > 20).mean() < 0.02


def test_x_runs_right_and_z_up_from_wall_to_wall():
    corners = views.arena_pixels([(-scene.WALL, scene.WALL), (scene.WALL, -scene.WALL)])
    np.testing.assert_allclose(corners, [(20, 52), (492, 524)])


def test_things_are_drawn_where_they_are_and_rays_take_the_colour_of_what_they_hit(world):
    frame = started(world).render()
    for place, colour, reach in [
        ((-20, 10), views.AGENT, 1),
        ((10, 10), views.YELLOW, 4),
        ((0, -10), views.BLUE, 4),
        ((0, 10), views.RAY_COLOURS[scene.YELLOW_SLOT], 1),
        ((-10, 0), views.RAY_COLOURS[scene.BLUE_SLOT], 1),
        ((-20 + 39 * np.tan(np.radians(20)), 49), views.RAY_COLOURS[scene.WALL_SLOT], 1),  # 70 degrees to the left
    ]:
        assert is_near(frame, views.arena_pixels(place), colour, reach), place
    assert not is_near(frame, views.arena_pixels((15, 10)), views.RAY_COLOURS[scene.YELLOW_SLOT], 3)


def test_the_trail_and_the_score_last_until_the_next_episode(world):
    viewer = started(world)
    world.agent[scene.X] = 0
    viewer.advance(world.observe(), 1.0)
    before = viewer.render()
    viewer.start(world.observe())
    after = viewer.render()
    passed = views.arena_pixels((-10, 10))
    assert is_near(before, passed, views.TRAIL) and not is_near(after, passed, views.TRAIL)
    assert not np.array_equal(before[:48, :200], after[:48, :200])
    assert np.array_equal(after, started(world).render())


@pytest.mark.parametrize("on_simulator", [True, False])
def test_a_memory_is_a_ring_around_its_place(world, on_simulator):
    viewer = started(world if on_simulator else None, world.observe())
    plain = viewer.render()
    viewer.remember(np.array([[20.0, -5.0, -1.0]]))  # to the right and a little behind
    frame = viewer.render()
    rows, columns = np.nonzero((frame != plain).any(axis=2)[: views.VIEW.bottom])
    facing_up = np.add(views.SENSES_ORIGIN, views.PIXELS_PER_UNIT * np.array([20, 5]))
    expected = views.arena_pixels((-25, -10)) if on_simulator else facing_up
    np.testing.assert_allclose((columns.mean(), rows.mean()), expected, atol=1)
    assert is_near(frame, expected + np.array([11, 0]), views.RAY_COLOURS[scene.BLUE_SLOT])


def test_the_memory_env_draws_its_map():
    frames = []
    for env_id in ("Banana-v0", "BananaMemory-v0"):
        env = gym.make(env_id, render_mode="rgb_array")
        env.reset(seed=0)
        for _ in range(12):
            env.step(2)
        frames.append(inside(env.render(), views.VIEW))
    assert (frames[0] != frames[1]).any(axis=2).sum() > 1000


def test_a_real_player_shows_the_rays_of_the_latest_observation_facing_up(world):
    viewer = started(None, np.zeros(37, np.float32))
    observation = world.observe()
    viewer.advance(observation, 0.0)
    observation[:] = 0
    frame = viewer.render()
    assert is_near(frame, np.add(views.SENSES_ORIGIN, (0, -60)), views.RAY_COLOURS[scene.YELLOW_SLOT])
    assert is_near(frame, np.add(views.SENSES_ORIGIN, (40, -40)), views.RAY_COLOURS[scene.BLUE_SLOT])


def test_a_real_players_camera_frame_fills_the_view(world):
    seen = photograph(world, 84)
    enlarged = Image.fromarray(seen).resize((480, 480), Image.Resampling.NEAREST)
    assert np.array_equal(inside(started(None, seen).render(), views.VIEW), enlarged)


def test_the_best_action_has_the_longest_bar_and_the_only_coloured_one(world):
    np.testing.assert_allclose(picture.bar_lengths(np.array([-1.0, -3.0, -2.0, -1.5])), [1, 0.1, 0.55, 0.775])
    assert picture.bar_lengths(np.zeros(4)).tolist() == [1] * 4
    for best in range(4):
        panel = inside(started(world).draw(np.eye(4)[best]), picture.LOWER_PANEL)
        rows = np.nonzero((panel == ImageColor.getrgb(views.AGENT)).all(axis=2))[0]
        assert set((rows - 34) // 30) == {best}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("env_id", ["Banana-v0", "BananaMemory-v0"])
def test_a_copy_made_mid_episode_draws_its_own_episode(env_id, duplicate):
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=1)
    for _ in range(10):
        env.step(0)
    before = env.render()
    twin = duplicate(env)
    twin.step(3)
    assert np.array_equal(env.render(), before)
    env.step(3)
    assert np.array_equal(env.render(), twin.render())


def test_there_is_nothing_to_draw_before_a_reset():
    with pytest.raises(gym.error.ResetNeeded, match="reset"):
        Viewer("rgb_array", World()).render()
