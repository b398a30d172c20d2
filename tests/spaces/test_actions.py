"""Actions with several branches, or that start elsewhere than at 0."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from examples.fixed_opponent import FixedOpponent
from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.spaces.actions import Actions, terms_of
from tests.ddqn.toys import assert_paths_agree

SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 2]),  # its mask by branch is as long as that of its joint actions
    spaces.MultiDiscrete([[3, 1], [2, 2]], start=[[5, 0], [-1, 0]]),
    spaces.MultiBinary(7),
]


class Panel(gym.Env):
    """Pays ``pay(action)`` and ends. With ``offer``, one choice of the first branch is forbidden, another each time."""

    def __init__(self, space, pay=np.sum, offer=None):
        self.action_space, self.pay, self.offer, self.sizes = space, pay, offer, Actions(space).sizes
        parts = {"action_mask": spaces.MultiBinary(sum(self.sizes))} if offer == "observation" else {}
        self.observation_space = spaces.Dict(x=spaces.Box(0, 1, (1,)), **parts)
        if offer == "auto":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = np.arange(sum(self.sizes)) != self.np_random.integers(self.sizes[0])
        parts = {"x": np.ones(1, np.float32), "action_mask": self.mask}
        return {key: parts[key] for key in self.observation_space}, {}

    def step(self, action):
        assert action in self.action_space
        first_choice = np.ravel(action)[0] - np.ravel(getattr(self.action_space, "start", 0))[0]
        assert not self.offer or self.mask[first_choice], "an illegal action"
        return self.reset()[0], float(self.pay(action)), True, False, {}


def make(env, cls=DoubleDQN, optimizer_kwargs=None, **settings):
    settings = {"learning_starts": 20, "batch_size": 16, "buffer_size": 2000, "seed": 0, **settings}
    return cls("auto", env, policy_kwargs={"net_arch": [16], "optimizer_kwargs": optimizer_kwargs}, **settings)


@pytest.mark.parametrize("space", SPACES)
def test_joint_actions_number_each_action_of_the_space_once(space):
    actions = Actions(space)
    every = actions.for_env(np.arange(actions.joint.n))
    assert all(action in space for action in every)
    assert len(np.unique(every, axis=0)) == len(every) == np.prod(actions.sizes)
    assert actions.to_joint(every).tolist() == list(range(len(every)))


def test_a_joint_action_is_legal_if_all_its_choices_are():
    assert Actions(spaces.MultiDiscrete([2, 3])).joint_mask([0, 1, 1, 0, 1]).tolist() == [0, 0, 0, 1, 0, 1]


def test_the_terms_can_express_whatever_two_branches_do_together_and_nothing_twice():
    actions = Actions(spaces.MultiDiscrete([5, 4, 2, 3]))
    terms = terms_of(actions.sizes)
    assert np.linalg.matrix_rank(terms) == len(terms) == 1 + 10 + 35
    for a, b in itertools.combinations(actions.table.T, 2):
        values = np.random.default_rng(0).normal(size=(5, 5))[a, b]
        np.testing.assert_allclose(np.linalg.lstsq(terms.T, values)[0] @ terms, values, atol=1e-9)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("offer", [None, "auto", "observation"])
def test_a_model_takes_legal_actions_of_the_environments_own_space(space, offer, tmp_path):
    make(Panel(space, offer=offer), mask_source="auto").learn(40).save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model", env := Panel(space, offer=offer)).learn(8)
    assert model.action_space == space
    for deterministic in (True, False) * 3:
        observation, masks = env.reset()[0], {"action_masks": env.mask} if offer == "auto" else {}
        env.step(model.predict(observation, deterministic=deterministic, **masks)[0])
    evaluate_policy(model, model.get_env(), 3)


# Dueling cancels the constant term, whose gradient is then rounding noise. Adam would blow that up with its usual eps.
@pytest.mark.parametrize("cls", [DoubleDQN, partial(Rainbow, n_atoms=5)])
def test_both_paths_learn_alike_from_terms(cls):
    def learned(fused):
        env = make_vec_env(lambda: Panel(spaces.MultiBinary(7), offer="auto"), 2)
        return make(env, cls, fused=fused, mask_source="auto", scaling=True, optimizer_kwargs={"eps": 0.01}).learn(120)

    assert_paths_agree(learned(True), learned(False))


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([3, 3, 3]), spaces.MultiDiscrete([3, 3, 3, 3])])
def test_the_best_joint_action_is_found_where_the_branches_must_agree(space):
    """Taken by itself, each branch does best with 0."""

    def pay(action):
        agreeing = sum(a == b == 2 for a, b in itertools.combinations(action, 2))
        return 5.0 if min(action) == 2 and len(action) == 3 else agreeing**1.0 * (len(action) > 3) + np.sum(action == 0)

    model = make(Panel(space, pay), learning_rate=0.01, train_freq=1, exploration_final_eps=1.0).learn(1500)
    assert model.predict({"x": np.ones(1)}, deterministic=True)[0].tolist() == [2] * len(space)


def test_predict_needs_no_mask_of_branches_that_has_never_changed():
    env = Panel(spaces.MultiDiscrete([2, 3]))
    env.action_masks = lambda: [0, 1, 0, 0, 1]
    assert make(env, mask_source="auto").learn(30).predict({"x": np.ones((2, 1))})[0].tolist() == [[1, 2]] * 2


def test_a_policy_that_is_saved_alone_keeps_its_terms(tmp_path):
    policy = make(Panel(spaces.MultiBinary(7))).policy
    policy.save(tmp_path / "policy")
    observation = {"x": th.ones(1, 1)}
    assert th.equal(type(policy).load(tmp_path / "policy").q_net(observation), policy.q_net(observation))


@pytest.mark.parametrize(
    ("space", "message"), [(spaces.MultiBinary(13), "more than 4,096 combinations"), (spaces.Box(0, 1), "use SAC")]
)
def test_other_spaces_are_refused(space, message):
    env = Panel(spaces.Discrete(2))
    env.action_space = space
    with pytest.raises(ValueError, match=message):
        make(env)


class Nim:
    """Has the interface of PettingZoo's AECEnv. Two players take 1 or 2 of 5 sticks, and the last stick wins."""

    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(6), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None):
        self.left, self.agent_selection, self.winner = 5, "first", None

    def step(self, action):
        if action is not None:
            self.left -= action + 1
            self.winner = None if self.left else self.agent_selection
        self.agent_selection = {"first": "second", "second": "first"}[self.agent_selection]

    def last(self):
        reward = 0 if self.left else 1 if self.winner == self.agent_selection else -1
        mask = np.array([self.left > 0, self.left > 1], np.int8)
        return {"observation": self.left, "action_mask": mask}, reward, not self.left, False, {}


def test_a_pettingzoo_game_is_refused_with_an_example_that_works():
    with pytest.raises(ValueError, match=r"PettingZoo.*examples/fixed_opponent\.py"):
        make(Nim())
    model = make(FixedOpponent(Nim(), "first"), learning_rate=0.01, tau=0.1, train_freq=1).learn(800)
    assert evaluate_policy(model, FixedOpponent(Nim(), "first"), 20, warn=False)[0] == 1
