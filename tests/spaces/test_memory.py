"""``memory=True``: its arithmetic, and a ``predict`` that works out what the wrapper gave in training."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_banana
from sb3_banana import DoubleDQN, Rainbow, ReadableObservation
from sb3_banana.spaces.memory import MEMORY, MOST_NUMBERS
from tests.ddqn.toys import assert_paths_agree

PARTS = spaces.Dict(
    board=spaces.Box(0, 255, (4, 4, 3), np.uint8),  # SB3 puts its channels first
    dials=spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3])]),
    action_mask=spaces.Box(1, 1, (5,)),
)
FLAT = spaces.Dict(x=spaces.Box(0, 1, (2,)), y=spaces.Discrete(3), action_mask=PARTS["action_mask"])


class Noise(gym.Env):
    """Episodes of five random observations."""

    def __init__(self, observations=PARTS, actions=None):
        self.observation_space, self.action_space = observations, actions or spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.step(None)[0], {}

    def step(self, action):
        self.steps += 1
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), self.np_random.random(), False, self.steps > 5, {}


class Cue(gym.Env):
    """Shows one of two cues, then nothing for ten steps, and then pays for the action that repeats the cue."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.steps += 1
        return 2 + (self.steps >= 10), float(self.steps > 10 and action == self.cue), self.steps > 10, False, {}


def make(env, cls=DoubleDQN, **settings):
    settings = {"learning_starts": 20, "batch_size": 16, "buffer_size": 2000, "seed": 0, "memory": True, **settings}
    return cls("auto", env, policy_kwargs={"net_arch": [16]}, **settings)


def test_the_memory_equals_a_plain_summary_of_the_episode():
    env = ReadableObservation(Noise(spaces.Discrete(3), spaces.Discrete(2)), memory=True)
    for seed in range(2):
        observation, events, tallies = env.reset(seed=seed)[0], [], np.zeros((2, 3))
        for last_action in [None, 1, 0, 0, 1, 1]:
            if last_action is not None:
                observation = env.step(last_action)[0]
                tallies[last_action, observation["observation"]] += 1
            events.append(np.r_[np.arange(3) == observation["observation"], np.arange(2) == last_action].astype(float))
            ago = ([events[0]] * 3 + events)[::-1]
            short = long = events[0]
            for event in events:
                short, long = short + 0.25 * (event - short), long + 0.03 * (event - long)
            rows = [ago[0], ago[1], short, events[0], long, ago[0] - ago[1], ago[2], ago[3]]
            hands = 1j ** sum(events)[:3]
            sums = [np.arcsinh(sum(events) / 16), np.arcsinh(tallies.ravel())]
            expected = np.concatenate([*rows, *sums, hands.imag, hands.real])
            np.testing.assert_allclose(observation[MEMORY], expected, atol=1e-6)


@pytest.mark.parametrize("observations", [PARTS, spaces.Discrete(4), spaces.Box(-1, 1, (2,))])
def test_predict_works_out_the_memory_that_the_wrapper_gives(observations, tmp_path):
    make(Noise(observations)).learn(30).save(tmp_path / "model")
    model, raw, state = DoubleDQN.load(tmp_path / "model"), Noise(observations), None
    wrapped = ReadableObservation(Noise(observations), memory=True)
    for seed in range(2):
        observation, seen = raw.reset(seed=seed)[0], wrapped.reset(seed=seed)[0]
        for step in range(5):
            action, state = model.predict(observation, state, episode_start=step == 0)  # with random actions too
            np.testing.assert_array_equal(state[0][0, :-1], seen[MEMORY])
            observation, seen = raw.step(action)[0], wrapped.step(action)[0]


@pytest.mark.parametrize("cls", [DoubleDQN, Rainbow])
def test_both_paths_learn_alike(cls):
    fast, slow = (
        make(make_vec_env(partial(Noise, FLAT), 2), cls, fused=fused, scaling=True).learn(100)
        for fused in (True, False)
    )
    assert_paths_agree(fast, slow)


def test_a_cue_is_remembered_in_training_after_loading_and_in_sb3s_evaluation(tmp_path):
    make(Cue(), learning_rate=0.003, tau=0.1, train_freq=2).learn(1500).save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model", Cue()).learn(1500)
    assert evaluate_policy(model, make_vec_env(Cue, 3, seed=0), 21)[0] == 1


@pytest.mark.parametrize("arguments", [{}, {"episode_start": np.array([False])}])
def test_a_call_that_would_play_without_memory_is_refused(arguments):
    with pytest.raises(ValueError, match="needs the state that it returned"):
        make(Cue()).predict(0, **arguments)


def test_the_memory_of_a_board_has_a_limit():
    def model(shape):
        return make(Noise(spaces.Box(0, 1, shape, bool)), buffer_size=10)

    space = model((10, 10, 4)).observation_space
    assert (space["observation"].shape, space[MEMORY].shape[0] <= MOST_NUMBERS) == ((10, 10, 4), True)
    assert make(Noise(spaces.Discrete(500)), buffer_size=10).observation_space[MEMORY].shape == (4 * 505,)  # no hands
    with pytest.raises(ValueError, match="at most 682 numbers"):
        model((30, 30))


@pytest.mark.parametrize("setting", [{"frame_stack": 2}, {"normalize": True}])
def test_wrappers_that_would_change_the_memory_are_refused(setting):
    with pytest.raises(ValueError, match="memory=True does not go with"):
        sb3_banana.make_model("Acrobot-v1", memory=True, **setting)


def test_memory_cannot_be_switched_on_afterward(tmp_path):
    make(Cue(), memory=False).save(tmp_path / "model")
    with pytest.raises(ValueError, match="memory"):
        DoubleDQN.load(tmp_path / "model", memory=True)
