"""Action masks: no illegal action is taken, and none counts in a target."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_banana import DoubleDQN, Rainbow, ReadableObservation, make_model
from tests.ddqn.toys import assert_paths_agree

PAY, GAMMA = np.array([3.0, -1.0, 2.0]), 0.5


class Chores(gym.Env):
    """Each of three chores is done once, and pays ``PAY``. The mask is offered in one of three ways."""

    action_space = spaces.Discrete(3)

    def __init__(self, offer="observation", ends=True):
        self.offer, self.ends, space = offer, ends, spaces.Box(0, 1, (3,))
        self.observation_space = spaces.Dict(x=space, action_mask=space) if offer == "observation" else space
        if offer == "auto":
            self.action_masks = lambda: self.open > 0

    def observe(self):
        x = self.open.copy()
        return {"x": x, "action_mask": x} if self.offer == "observation" else x, {"action_mask": x}

    def reset(self, *, seed=None, options=None):
        self.open = np.ones(3, np.float32)
        return self.observe()

    def step(self, action):
        assert self.open[action], "an illegal action"
        self.open[action] = 0
        observation, info = self.observe()
        is_over = not self.open.any()
        return observation, PAY[action], is_over and self.ends is True, is_over and self.ends == "cut", info


def exact(open_):
    after = lambda action: exact(np.where(np.arange(3) == action, 0, open_)).max(initial=-np.inf)  # noqa: E731
    return np.array([PAY[a] + GAMMA * (after(a) if open_.sum() > 1 else 0) for a in np.flatnonzero(open_)])


def make(cls=DoubleDQN, env=None, **settings):
    settings = {"learning_starts": 20, "batch_size": 16, "buffer_size": 600, "gamma": GAMMA, "seed": 0, **settings}
    return cls("auto", env or Chores(), policy_kwargs={"net_arch": [32]}, **settings)


@pytest.mark.parametrize(("cls", "ends"), [(DoubleDQN, True), (DoubleDQN, "cut"), (Rainbow, True)])
def test_q_values_match_the_exact_solution(cls, ends):
    settings = {"train_freq": 1, "tau": 0.05, "n_steps": 1, "exploration_final_eps": 1.0}
    model = make(cls, Chores(ends=ends), learning_rate=lambda left: 0.02 * left, **settings).learn(2500)
    assert model._engine.path == "fused"
    for state in list(itertools.product((0.0, 1.0), repeat=3))[1:]:
        x = th.tensor([state])
        q_values = model.q_net({"x": x, "action_mask": x})[0].detach().numpy()
        np.testing.assert_allclose(q_values[np.nonzero(state)], exact(np.array(state)), atol=0.05)
        assert (q_values[np.equal(state, 0)] < -1e20).all()


@pytest.mark.parametrize("cls", [DoubleDQN, Rainbow])
@pytest.mark.parametrize("offer", ["observation", "auto", "info"])
def test_both_paths_take_only_legal_actions_and_learn_alike(cls, offer):
    settings = {"mask_source": offer, "gap_penalty": 0.5, "exploration_hold": 9, "exploration_weights": [1, 0, 0]}
    settings |= {"exploration_initial_eps": 0.5, "scaling": True}
    fast, slow = (
        make(cls, make_vec_env(Chores, 2, env_kwargs={"offer": offer}), fused=fused, **settings).learn(200)
        for fused in (True, False)
    )
    assert fast.uses_masks
    assert_paths_agree(fast, slow)


def test_a_model_needs_the_mask_that_it_was_trained_with(tmp_path):
    make(env=Chores("auto"), mask_source="auto").learn(30).save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model")
    for action, deterministic in itertools.product(range(3), (True, False)):
        assert model.predict(np.ones(3), deterministic=deterministic, action_masks=np.arange(3) == action)[0] == action
    assert model.predict(np.ones((3, 3)), action_masks=np.eye(3))[0].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="cannot play without one"):
        model.predict(np.ones(3))
    model.set_env(Chores("auto"))
    model.learn(30)
    DoubleDQN.load(tmp_path / "model", Chores("auto")).learn(30)


def test_a_mask_is_refused_by_a_model_that_has_learned_without():
    with pytest.raises(ValueError, match="trained without action masks"):
        make(env=Chores("auto")).predict(np.ones(3), action_masks=np.ones(3))


def test_a_state_with_no_legal_action_is_an_error_that_names_the_step():
    with pytest.raises(ValueError, match=r"At step 3 .* allows no action"):
        make(env=Chores(ends=False)).learn(10)


@pytest.mark.parametrize(
    "wrap", [lambda env: VecFrameStack(env, 2), lambda env: VecNormalize(env, norm_obs_keys=["x"])]
)
def test_masks_hold_behind_vector_wrappers(wrap):
    assert make(env=wrap(make_vec_env(Chores)), exploration_initial_eps=0.3).learn(100).uses_masks


def test_a_mask_that_would_be_normalized_is_refused():
    with pytest.raises(ValueError, match="norm_obs_keys"):
        make(env=VecNormalize(make_vec_env(Chores)))


def test_masks_below_a_vector_wrapper_are_refused_with_the_wrapper_to_use():
    with pytest.raises(ValueError, match=r"ReadableObservation\(env, 'auto'\)"):
        make(env=VecNormalize(make_vec_env(Chores, env_kwargs={"offer": "auto"})), mask_source="auto")


def with_mask_as(space, convert):
    whole = spaces.Dict(x=spaces.Box(0, 1, (3,)), action_mask=space)
    return TransformObservation(Chores(), lambda parts: parts | {"action_mask": convert(parts["x"].astype(int))}, whole)


@pytest.mark.parametrize(
    ("space", "convert"),
    [
        (spaces.MultiDiscrete([2] * 3), np.copy),
        (spaces.MultiBinary(3), list),
        (spaces.Box(0, 1, (1, 3)), lambda mask: mask[None]),
        (spaces.Box(0, 1, (3, 1)), lambda mask: mask[:, None]),
    ],
)
def test_a_mask_of_any_form_is_obeyed(space, convert):
    model = make(env=with_mask_as(space, convert), exploration_initial_eps=0.1).learn(100)
    assert model._engine.path == "fused"
    assert model.predict({"x": np.ones(3), "action_mask": convert(np.array([0, 1, 0]))}, deterministic=True)[0] == 1


def test_a_mask_that_cannot_be_matched_with_the_actions_is_refused():
    with pytest.raises(ValueError, match="a flag for each of the 3 actions"):
        make(env=with_mask_as(spaces.MultiBinary(2), np.copy))
    with pytest.raises(ValueError, match="TransformAction changes the actions"):
        make(env=TransformAction(Chores("auto"), lambda action: 2 - action, None), mask_source="auto")


def test_an_illegal_action_of_a_subclass_is_refused():
    class Stubborn(DoubleDQN):
        def _sample_action(self, *_):
            return np.zeros((2, 1), int)

    with pytest.raises(ValueError, match=r"At step 1 .* the mask rules out"):
        make(Stubborn).learn(3)


def test_stock_dqn_cannot_load_the_weights_without_their_masks(tmp_path):
    make().save(tmp_path / "model")
    with pytest.raises(RuntimeError, match="is_masked"):
        DQN.load(tmp_path / "model", custom_objects={"target_update_interval": 1, "exploration_fraction": 0.1})


def nested():
    whole = spaces.Dict(agent=Chores().observation_space)
    return TransformObservation(Chores(), lambda parts: {"agent": parts}, whole)


@pytest.mark.parametrize("make_task", [lambda: Chores("info"), lambda: make_vec_env(lambda: Chores("info"), 2), nested])
def test_auto_obeys_a_mask_in_the_info_or_in_a_nested_dict(make_task, tmp_path):
    make(env=make_task(), mask_source="auto").learn(100).save(tmp_path / "model")  # Chores refuses an illegal action
    assert DoubleDQN.load(tmp_path / "model", make_task()).learn(30).uses_masks


def test_predict_finds_a_nested_mask():
    model = make(env=nested())
    for action, mask in enumerate(np.eye(3)):
        assert model.predict({"agent": {"x": np.ones(3), "action_mask": mask}}, deterministic=True)[0] == action


def taxi():
    return gym.make(max(name for name in gym.registry if name.startswith("Taxi-")))


def test_looking_for_a_mask_leaves_a_seeded_environment_as_it_was():
    def states(source):
        env = taxi()
        env.reset(seed=5)
        model = make(env=env, mask_source=source, seed=None)
        assert model.uses_masks
        return [env.reset()[0] for _ in range(5)]

    assert states("auto") == states("info")


def test_an_environment_that_names_no_mask_is_not_reset_before_learning():
    env = gym.make("CartPole-v1")
    assert not make(env=env, mask_source="auto").uses_masks
    assert env.unwrapped.state is None


@pytest.mark.parametrize("env_id", ["Banana-v0", "BananaMemory-v0", "VisualBanana-v0"])
def test_our_own_environments_and_wrapper_are_not_reset_to_look_for_a_mask(env_id):
    env = gym.make(env_id)
    assert not make(env=ReadableObservation(env), mask_source="auto").uses_masks
    assert not env.get_wrapper_attr("has_reset")


def test_a_model_that_has_learned_without_masks_goes_on_without(tmp_path):
    model = make(env=taxi(), mask_source=None).learn(30)
    model.mask_source = model._network_settings["mask_source"] = "auto"  # as an earlier release saved it
    model.save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model", taxi()).learn(30)
    model.set_env(taxi())
    assert not model.learn(30).uses_masks


def test_predict_needs_no_mask_where_the_state_tells_it(tmp_path):
    make(env=(env := taxi()), mask_source="auto").learn(300).save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model")
    states = np.array(list(map(int, model.known_masks)))
    assert len(states) > 10
    for state, action in zip(states, model.predict(states)[0], strict=True):
        assert env.unwrapped.action_mask(state)[action]


def test_predict_needs_no_mask_that_has_never_changed():
    env = gym.make("CartPole-v1")
    env.action_masks = lambda: [False, True]
    assert make(env=env, mask_source="auto").learn(30).predict(np.zeros((3, 4)))[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("offer", ["auto", "observation"])
def test_frames_are_stacked_with_a_mask_of_flags(offer):
    env = Chores("auto") if offer == "auto" else with_mask_as(spaces.MultiBinary(3), np.copy)
    assert make_model(env, frame_stack=2, learning_starts=20).learn(50).uses_masks
