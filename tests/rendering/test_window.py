import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_banana.rendering.window import pygame
from tests.rendering.screens import Screen, unplug_the_display


@pytest.fixture
def screen(monkeypatch):
    return Screen(monkeypatch)


@pytest.fixture
def env(screen):
    with gym.make("Banana-v0", render_mode="human") as env:
        env.reset(seed=0)
        yield env


def test_a_step_takes_a_tenth_of_a_second_even_with_a_render_and_time_to_think(screen, env):
    start = screen.now
    for _ in range(5):
        screen.now += 0.03
        env.step(0)
        assert env.render() is None
    assert screen.now - start == pytest.approx(0.5)


def test_the_window_does_not_hurry_after_a_long_wait(screen, env):
    screen.now += 60
    start = screen.now
    for _ in range(3):
        env.step(0)
    assert screen.now - start == pytest.approx(0.2)


@pytest.mark.parametrize("env_id", ["Banana-v0", "BananaMemory-v0"])
def test_each_step_shows_once_what_rgb_array_would_give(screen, env_id):
    with gym.make(env_id, render_mode="human") as shown, gym.make(env_id, render_mode="rgb_array") as drawn:
        shown.reset(seed=0), drawn.reset(seed=0)
        screen.frames.clear()
        for _ in range(3):
            shown.step(2), drawn.step(2)
        pixels = pygame.surfarray.array3d(shown.unwrapped.viewer._window._window.get_surface())
        assert len(screen.frames) == 3 and np.array_equal(pixels.swapaxes(0, 1), drawn.render())


def test_closing_one_window_leaves_its_episode_running_and_other_windows_open(screen, env):
    with gym.make("Banana-v0", render_mode="human") as other:
        other.reset(seed=1)
        pygame.event.post(pygame.Event(pygame.WINDOWCLOSE, window=env.unwrapped.viewer._window._window))
        other.step(0)
        shown, now = len(screen.frames), screen.now
        env.step(0), env.render(), env.reset()
        assert (len(screen.frames), screen.now) == (shown, now)
        other.step(0)
        assert len(screen.frames) == shown + 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_opens_a_window_of_its_own(screen, env, duplicate):
    with duplicate(env) as twin:
        twin.step(0)
    env.step(0)
    assert len(screen.frames) == 3 and np.array_equal(*screen.frames[1:])


def test_without_a_display_the_first_step_says_what_to_do_and_the_checker_passes(monkeypatch):
    unplug_the_display(monkeypatch)
    check_env(gym.make("Banana-v0").unwrapped)
    env = gym.make("Banana-v0", render_mode="human")
    env.reset(seed=0)
    with pytest.raises(OSError, match=r"no display.*--no-render"):
        env.step(0)
