import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeAwareObservation
from stable_baselines3.common.buffers import ReplayBufferSamples
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_banana.ddqn.replay import NStepDictReplayBuffer, transitions_at
from sb3_banana.recipe.mirror import find_mirror, mirror_half


@pytest.mark.parametrize("seed", range(4))
def test_n_step_transitions_match_a_plain_loop(seed):
    rng, capacity, n_envs, n_steps, gamma = np.random.default_rng(seed), 11, 2, seed + 1, 0.9
    space = spaces.Dict(time=spaces.Box(0, 100, (1,)))
    buffer = NStepDictReplayBuffer(
        capacity * n_envs, space, spaces.Discrete(2), "cpu", n_envs, n_steps=n_steps, gamma=gamma
    )
    rewards, endings = rng.normal(size=(30, n_envs)), rng.choice(["", "", "", "timeout", "terminal"], (30, n_envs))
    for now in range(30):
        before, after = ({"time": np.full((n_envs, 1), time)} for time in (now, now + 0.5))
        infos = [{"TimeLimit.truncated": ending == "timeout"} for ending in endings[now]]
        buffer.add(before, after, np.zeros(n_envs), rewards[now], endings[now] != "", infos)

        start, env = rng.integers(max(now - capacity + 1, 0), now + 1), rng.integers(n_envs)
        end = start
        while end < min(start + n_steps - 1, now) and not endings[end, env]:
            end += 1
        sample = transitions_at(buffer, np.array([start % capacity]), np.array([env]), n_steps, gamma)
        assert (sample.observations["time"].item(), sample.next_observations["time"].item()) == (start, end + 0.5)
        expected = sum(gamma ** (time - start) * rewards[time, env] for time in range(start, end + 1))
        assert sample.rewards.item() == pytest.approx(expected, abs=1e-6)
        assert sample.discounts.item() == pytest.approx(gamma ** (end - start + 1))
        assert sample.dones.item() == (endings[end, env] == "terminal")


def test_half_a_batch_is_mirrored_in_every_stacked_frame():
    mirror = find_mirror(VecFrameStack(make_vec_env("Banana-v0"), 2))
    observations = th.arange(74.0).repeat(4, 1)
    batch = ReplayBufferSamples(observations, th.tensor([[2], [0], [2], [0]]), observations + 100, None, None)
    mirrored = mirror_half(batch, mirror)
    assert mirrored.actions.ravel().tolist() == [2, 0, 3, 0]
    assert th.equal(mirrored.observations[:2], observations[:2])
    assert mirrored.observations[3, [0, 5, 10, 35, 36, 37, 72]].tolist() == [10, 5, 0, -35, 36, 47, -72]
    assert mirrored.next_observations[2, [0, 35]].tolist() == [110, -135]


def test_a_symmetry_that_no_longer_fits_is_refused():
    timed = make_vec_env("Banana-v0", env_kwargs={"max_episode_steps": 300}, wrapper_class=TimeAwareObservation)
    with pytest.raises(ValueError, match="does not rearrange the environment's 38 values"):
        find_mirror(timed)
    with pytest.raises(ValueError, match="normalized"):
        find_mirror(VecNormalize(make_vec_env("Banana-v0")))
