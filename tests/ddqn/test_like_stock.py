"""Whatever stock DQN trains on, saves and loads, our algorithms do too."""

import random
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from stable_baselines3 import DQN
from stable_baselines3.common import buffers, callbacks, vec_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

from sb3_banana import DoubleDQN, Rainbow, make_env

SPACES = {
    "floats": spaces.Box(-1, 1, (3,)),
    "doubles": spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
    "flags": spaces.Box(0, 1, (2, 3), bool),
    "integers": spaces.Box(-5, 5, (2,), np.int16),
    "image": spaces.Box(0, 255, (6, 6, 3), np.uint8),
    "discrete": spaces.Discrete(4),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "binary": spaces.MultiBinary([2, 2]),
    "dict": spaces.Dict(place=spaces.Box(-1, 1, (2,)), kind=spaces.Discrete(3)),
    "dict of boxes": spaces.Dict(place=spaces.Box(-1, 1, (2,)), speed=spaces.Box(-1, 1, (1,))),
}


class Noise(gym.Env):
    def __init__(self, space="floats", n_actions=3, start=0, anything=None):
        self.observation_space, self.action_space = SPACES[space], spaces.Discrete(n_actions, start=start)
        self.backend = self.episode_limit = threading.Lock()  # names that we use too, with a value that cannot be sent

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), np.float32(action), self.steps == 5, False, {"note": [self.steps]}


def registered(**options):
    spec = gym.envs.registration.EnvSpec("Noise-v0", lambda **options: Noise(**options), max_episode_steps=4)
    return gym.make(spec, anything=lambda: 0, **options)


class Minimal(vec_env.VecEnv):
    """A hand-written VecEnv that answers no more than stock DQN asks."""

    def __init__(self, makers, refusal=None):
        self.inner, self.refusal = vec_env.DummyVecEnv(makers), refusal
        super().__init__(len(makers), self.inner.observation_space, self.inner.action_space)
        self.reset, self.step_async, self.step_wait = self.inner.reset, self.inner.step_async, self.inner.step_wait

    def get_attr(self, name, indices=None):
        if name != "render_mode":
            pytest.fail(f"Asking for {name} could have killed a worker.")
        return [None] * self.num_envs

    def env_is_wrapped(self, *arguments):
        if self.refusal:
            raise self.refusal

    reset = step_async = step_wait = close = set_attr = env_method = has_attr = None


class OwnBuffer(buffers.ReplayBuffer):
    def __init__(self, *arguments, label, **keywords):
        super().__init__(*arguments, **keywords)


class ReadsLocals(callbacks.BaseCallback):
    def _on_step(self):
        assert len(self.locals["rewards"]) == len(self.locals["infos"]) == len(self.locals["buffer_actions"])
        self.logger.record("epsilon", self.model.exploration_rate)
        return self.n_calls < 15


WRAPPERS = [
    lambda env: env,
    Monitor,
    wrappers.RecordEpisodeStatistics,
    wrappers.FlattenObservation,
    wrappers.NormalizeReward,
    lambda env: wrappers.TransformReward(env, lambda reward: reward / 10),
    lambda env: wrappers.TimeLimit(env, 3),
    lambda env: wrappers.FrameStackObservation(env, 2),
]
VECTORS = [
    lambda make: make(),
    lambda make: make_vec_env(make, 2),
    lambda make: Minimal([make, make]),
    lambda make: vec_env.VecMonitor(Minimal([make], NotImplementedError)),
    lambda make: vec_env.VecNormalize(Minimal([make])),
    lambda make: vec_env.VecNormalize(make_vec_env(make), norm_obs=False),
    lambda make: vec_env.VecFrameStack(make_vec_env(make, 2), 2),
    lambda make: vec_env.VecFrameStack(vec_env.VecNormalize(make_vec_env(make)), 1),
    lambda make: vec_env.VecCheckNan(vec_env.VecNormalize(vec_env.VecFrameStack(make_vec_env(make), 2))),
]
SETTINGS = [
    {},
    {"n_steps": 3},
    {"train_freq": (1, "episode"), "gradient_steps": -1},
    {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
    {"replay_buffer_class": OwnBuffer, "replay_buffer_kwargs": {"label": "mine"}},
    {"target_update_interval": 5, "exploration_fraction": 0.5, "max_grad_norm": 1, "learning_rate": lambda x: x / 100},
]
CALLBACKS = [
    lambda folder, make: None,
    lambda folder, make: ReadsLocals(),
    lambda folder, make: callbacks.CheckpointCallback(8, folder, save_replay_buffer=True, save_vecnormalize=True),
    lambda folder, make: callbacks.EvalCallback(make(), None, None, 1, 10, folder, folder, warn=False),
    lambda folder, make: callbacks.StopTrainingOnMaxEpisodes(3),
]
# The deliberate refusals, by their words, with the reason for each.
REFUSALS = {
    "n_steps must be 1 when optimize_memory_usage": "Rainbow's default of 3 steps needs rows that this buffer lacks",
    "would not reach your replay_buffer_class": "Rainbow's default of 3 steps would be ignored by such a buffer",
}


def use(algorithm, make, folder, settings, callback=CALLBACKS[0]):
    """Train, save, load and train on."""
    env = make()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    small = {"buffer_size": 50, "learning_starts": 8, "batch_size": 4, "policy_kwargs": {"net_arch": [4]}, "seed": 0}
    model = algorithm(policy, env, **small, **settings).learn(20, callback(str(folder), make))
    model.save(folder / "model")
    model.save_replay_buffer(folder / "buffer")
    algorithm.load(folder / "model").predict(model.observation_space.sample())
    loaded = algorithm.load(folder / "model", env)
    loaded.load_replay_buffer(folder / "buffer")
    return loaded.learn(8, reset_num_timesteps=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first_seed", range(0, 70, 10))
def test_a_random_setup_that_stock_dqn_takes_is_taken(tmp_path, first_seed):
    taken = 0
    for seed in range(first_seed, first_seed + 10):
        coin = random.Random(seed)
        options = {"space": coin.choice(list(SPACES)), "n_actions": coin.choice([1, 2, 5])}
        task, wrap, vector, settings, callback = map(
            coin.choice, [[Noise, registered], WRAPPERS, VECTORS, SETTINGS, CALLBACKS]
        )
        make = partial(vector, partial(lambda wrap, task: wrap(task()), wrap, partial(task, **options)))
        try:
            use(DQN, make, tmp_path, settings, callback)
        except Exception:
            continue
        taken += 1
        for algorithm in (DoubleDQN, Rainbow):
            try:
                assert use(algorithm, make, tmp_path, settings, callback)._n_updates > 0
            except Exception as error:
                error.add_note(f"Seed {seed}: {algorithm.__name__}, {options}, {settings}")
                if not (isinstance(error, ValueError) and any(words in str(error) for words in REFUSALS)):
                    raise
                if "n_steps" in str(error):  # which the settings that the message names must mend
                    use(algorithm, make, tmp_path, settings | {"n_steps": 1, "prioritized": False}, callback)
    assert taken >= 3


def test_only_frames_that_are_stacked_after_normalizing_are_refused():
    with pytest.raises(ValueError, match="normalized and then stacked"):
        DoubleDQN("MlpPolicy", vec_env.VecFrameStack(vec_env.VecNormalize(make_vec_env(Noise)), 2)).learn(1)


def test_workers_survive_and_still_tell_how_they_were_made(tmp_path):
    def make():
        return wrappers.TransformReward(gym.make("CartPole-v1", max_episode_steps=7), lambda reward: reward / 10)

    env = vec_env.SubprocVecEnv([make, make], "fork")
    model = use(DoubleDQN, lambda: env, tmp_path, {})
    env.close()
    model.save(tmp_path / "closed")
    rebuilt = make_env(tmp_path / "closed", trust=True)
    rebuilt.reset()
    assert (rebuilt.step(0)[1], rebuilt.spec.max_episode_steps, model._solving.threshold) == (0.1, 7, 475)


@pytest.mark.parametrize("make", [Noise, lambda: registered().unwrapped, lambda: Monitor(Noise())])
def test_workers_survive_attributes_that_cannot_be_sent(tmp_path, make):
    env = vec_env.SubprocVecEnv([make], "fork")
    assert use(Rainbow, lambda: env, tmp_path, {}).num_timesteps == 28
    env.close()


def test_statistics_that_stay_in_workers_are_not_replaced_by_fresh_ones():
    env = vec_env.SubprocVecEnv([lambda: wrappers.NormalizeObservation(gym.make("CartPole-v1"))], "fork")
    with pytest.raises(ValueError, match="statistics were not saved"):
        make_env(DoubleDQN("MlpPolicy", env, buffer_size=50))
    env.close()


def test_an_environment_of_the_old_gym_is_converted_as_by_stock_dqn(tmp_path):
    old_gym = pytest.importorskip("gym")

    class Old(old_gym.Env):
        observation_space, action_space = old_gym.spaces.Box(-1, 1, (2,)), old_gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return self.observation_space.sample(), {}

        def step(self, action):
            return self.observation_space.sample(), 1.0, True, False, {}

    with pytest.warns(UserWarning, match="OpenAI Gym"):
        assert use(DoubleDQN, Old, tmp_path, {}).action_space == spaces.Discrete(2)
