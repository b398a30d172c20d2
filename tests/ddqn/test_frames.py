import pickle
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage

from sb3_banana.ddqn.frames import FrameStackReplayBuffer
from sb3_banana.ddqn.replay import end_episodes, transitions_at

ACTIONS = spaces.Discrete(4)


class Noise(gym.Env):
    """Random frames, and episodes of random length (down to one step) that end in either way."""

    observation_space = spaces.Box(0, 255, (14, 15, 3), np.uint8)
    action_space = ACTIONS

    def __init__(self, end_chance):
        self.end_chance = end_chance

    def frame(self):
        # Some frames are black like the padding of a first stack, and some end in zeros, which strings would drop.
        frame = self.np_random.integers(0, 256, (14, 15, 3), dtype=np.uint8)
        frame[self.np_random.choice([0, 7, 14], p=[0.05, 0.15, 0.8]) :] = 0
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frame(), {}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < self.end_chance / 2
        return self.frame(), self.np_random.normal(), terminated, truncated, {}


def stacked_env(n_stack, n_envs, end_chance=0.2):
    env = VecTransposeImage(VecFrameStack(DummyVecEnv([lambda: Noise(end_chance)] * n_envs), n_stack))
    env.seed(0)
    return env


def play(env, buffers, steps):
    """As one call of ``learn`` does: from a reset, whatever came before. Yields after every step."""
    for buffer in buffers:
        end_episodes(buffer)
    observations = env.reset()
    for step in range(steps):
        actions = (step + np.arange(env.num_envs)) % 4
        new, rewards, dones, infos = env.step(actions)
        ends = np.array([info.get("terminal_observation", stack) for info, stack in zip(infos, new, strict=True)])
        for buffer in buffers:
            buffer.add(observations, ends, actions, rewards, dones, infos)
        observations = new
        yield


def twins(env, rows, n_stack, **keywords):
    arguments = rows * env.num_envs, env.observation_space, ACTIONS, "cpu", env.num_envs
    return FrameStackReplayBuffer(*arguments, n_stack=n_stack, **keywords), ReplayBuffer(*arguments)


def assert_same_transitions(ours, naive, n_steps):
    """Every row and column, chosen from outside as prioritized replay chooses them."""
    rows, columns = np.indices((naive.size(), naive.n_envs)).reshape(2, -1)
    got, expected = (transitions_at(buffer, rows, columns, n_steps, 0.9) for buffer in (ours, naive))
    for name in expected._fields:
        assert getattr(got, name).equal(getattr(expected, name)), name


def distinct_frames(buffer):
    return len({id(frame) for part in (buffer.observations, buffer.next_observations) for frame in part.frames.flat})


@pytest.mark.parametrize(("n_stack", "n_envs", "rows"), [(4, 3, 11), (1, 1, 5), (3, 1, 2), (4, 2, 1)])
@pytest.mark.parametrize("n_steps", [1, 3])
def test_every_transition_equals_sb3s_across_episode_ends_resets_and_wrap_around(n_stack, n_envs, rows, n_steps):
    env = stacked_env(n_stack, n_envs)
    ours, naive = twins(env, rows, n_stack)
    for steps in (7, 1, 25):
        for _ in play(env, [ours, naive], steps):
            assert_same_transitions(ours, naive, n_steps)


def test_sample_gives_n_step_transitions():
    env = stacked_env(4, 1, end_chance=0)
    ours, naive = twins(env, 10, 4, n_steps=3, gamma=0.5)
    list(play(env, [ours, naive], 3))
    samples = ours.sample(30)
    assert set(samples.actions.flatten().tolist()) == {0, 1, 2}
    for observation, action, next_observation, _, reward, discount in zip(*samples, strict=True):
        row = int(action)
        np.testing.assert_array_equal(observation, naive.observations[row, 0])
        np.testing.assert_array_equal(next_observation, naive.next_observations[2, 0])
        assert reward == pytest.approx(sum(0.5**k * naive.rewards[row + k, 0] for k in range(3 - row)), abs=1e-6)
        assert discount == 0.5 ** (3 - row)


def test_a_frame_is_stored_once_and_goes_with_the_last_row_that_shows_it():
    env = stacked_env(4, 2, end_chance=0)
    ours, _ = twins(env, 20, 4)
    list(play(env, [ours], 90))
    assert distinct_frames(ours) <= 2 * (20 + 4)


def test_a_pickled_buffer_still_shares_its_frames_and_goes_on():
    env = stacked_env(4, 2)
    ours, naive = twins(env, 20, 4)
    list(play(env, [ours, naive], 30))
    loaded = pickle.loads(pickle.dumps(ours))
    assert distinct_frames(loaded) == distinct_frames(ours)
    for _ in play(env, [loaded, naive], 5):
        assert_same_transitions(loaded, naive, 3)


def test_an_empty_buffer_reserves_no_room_for_images():
    tracemalloc.start()
    FrameStackReplayBuffer(10_000, spaces.Box(0, 255, (12, 84, 84), np.uint8), ACTIONS, n_stack=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 1000, "one frame has 21,168 bytes"


@pytest.mark.parametrize(
    ("shape", "keywords", "message"),
    [
        ((148,), {}, "stores images"),
        ((14, 14, 15), {}, "stack fewer frames or use larger ones"),
        ((12, 14, 14), {"optimize_memory_usage": True, "handle_timeout_termination": False}, "stored once already"),
    ],
)
def test_what_it_cannot_store_is_refused(shape, keywords, message):
    with pytest.raises(ValueError, match=message):
        FrameStackReplayBuffer(10, spaces.Box(0, 255, shape, np.uint8), ACTIONS, n_stack=4, **keywords)
