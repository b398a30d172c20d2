import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image

import sb3_banana  # noqa: F401
from sb3_banana.envs.visual import through_jpeg
from sb3_banana.sim import camera, physics
from sb3_banana.sim.scene import HEADING, X

ACTIONS = np.random.default_rng(0).choice(4, 300, p=[0.85, 0.01, 0.1, 0.04])


def first_frame(seed=0, **options):
    return gym.make("VisualBanana-v0", **options).reset(seed=seed)[0]


@pytest.mark.parametrize("options", [{}, {"frame_size": 14, "below_horizon": True, "jpeg_quality": 75}])
def test_it_passes_gymnasiums_checker(options):
    check_env(gym.make("VisualBanana-v0", **options).unwrapped, skip_render_check=True)


def test_it_plays_the_episodes_of_banana_v0_and_shows_them_at_84_pixels():
    pixels, rays = gym.make("VisualBanana-v0"), gym.make("Banana-v0")
    assert pixels.observation_space == gym.spaces.Box(0, 255, (84, 84, 3), np.uint8)
    eaten = 0
    for seed in (3, None):
        assert pixels.reset(seed=seed)[1] == rays.reset(seed=seed)[1]
        for action in ACTIONS:
            frame, *outcome = pixels.step(action)
            assert outcome == list(rays.step(action)[1:])
            np.testing.assert_array_equal(frame, camera.photograph(rays.unwrapped.world))
        eaten += outcome[-1]["yellow"] + outcome[-1]["blue"]
    assert eaten > 0


@pytest.mark.parametrize(("size", "below_horizon"), [(42, False), (28, False), (14, True), (21, True)])
def test_a_smaller_frame_is_the_mean_of_blocks_of_pixels(size, below_horizon):
    full = first_frame()[42 * below_horizon :]
    blocks = full.reshape(size, -1, size, 84 // size, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(first_frame(frame_size=size, below_horizon=below_horizon), blocks, atol=0.5)


def test_the_lower_half_at_full_size_has_each_row_twice():
    np.testing.assert_array_equal(first_frame(below_horizon=True), first_frame()[42:].repeat(2, axis=0))


@pytest.mark.parametrize("size", [13, 32, 64, 83])
def test_a_size_that_does_not_divide_84_is_close_to_pillows_and_favours_neither_side(size):
    full, small = first_frame(), first_frame(frame_size=size)
    assert np.abs(small - np.array(Image.fromarray(full).resize((size, size), Image.BILINEAR), int)).mean() < 1
    np.testing.assert_array_equal(camera.shrink(full[:, ::-1].copy(), size), small[:, ::-1])


def test_jpeg_is_applied_at_84_pixels_as_the_player_applies_it():
    compressed = first_frame(jpeg_quality=75)
    assert 0.5 < np.abs(compressed.astype(int) - first_frame()).mean() < 4
    np.testing.assert_array_equal(compressed, through_jpeg(first_frame(), 75))
    np.testing.assert_array_equal(first_frame(jpeg_quality=75, frame_size=28), camera.shrink(compressed, 28))


def test_the_mirror_shows_the_bananas_of_the_mirrored_world_and_swaps_the_turns():
    env, mirrored = (gym.make("VisualBanana-v0").unwrapped for _ in range(2))
    order, signs, actions = env.mirror_symmetry
    env.reset(seed=1), mirrored.reset(seed=1)
    for body in (mirrored.world.agent, *mirrored.world.bananas):
        body[X] *= -1
        physics.face(body, -body[HEADING])
    seen = 0
    for action in (2, 2, 2, 2, 0, 3, 1):
        frame, other = env.step(action)[0], mirrored.step(actions[action])[0]
        yellow = (frame == camera.YELLOW).all(axis=-1)  # the light is not symmetric, and yellow takes no light
        np.testing.assert_array_equal(yellow[:, order] * signs, (other == camera.YELLOW).all(axis=-1))
        seen += yellow.sum()
    assert seen > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame_size": 12}, "frame_size must be a whole number from 13 to 84"),
        ({"frame_size": 85}, "from 13 to 84"),
        ({"frame_size": (42, 42)}, "from 13 to 84"),
        ({"below_horizon": "yes"}, "True or False"),
        ({"jpeg_quality": True}, "jpeg_quality must be a whole number from 1 to 100"),
        ({"size": 42}, "no setting 'size'.*frame_size"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make("VisualBanana-v0", **options)
