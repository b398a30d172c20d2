"""The fused path against its definition in torch, and the verdict that chooses between them."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from threadpoolctl import threadpool_info, threadpool_limits
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb3_banana import DoubleDQN
from sb3_banana.fused.kernels.updates import NEGLIGIBLE
from tests.ddqn.toys import Scripted, assert_paths_agree, assert_same_state, learned_state

BUFFER_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def make(fused=True, env_id="CartPole-v1", n_envs=1, net_arch=(16, 12), policy_kwargs=None, cls=DoubleDQN, **settings):
    env = make_vec_env(env_id, n_envs, env_kwargs={"max_episode_steps": 17})  # CartPole then ends in both ways
    settings = {"buffer_size": 150, "batch_size": 16, "tau": 0.05, "learning_starts": 20, "seed": 1, **settings}
    policy_kwargs = {"net_arch": list(net_arch), **(policy_kwargs or {})}
    return cls("MlpPolicy", env, fused=fused, exploration_decay=0.9, policy_kwargs=policy_kwargs, **settings)


class EachStep(BaseCallback):
    def __init__(self, act):
        super().__init__()
        self.act = act

    def _on_step(self):
        self.act(self)
        return True


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"target_rule": "double"},
        {"target_rule": "vanilla"},
        {"detach_target": False},
        {"detach_target": False, "target_rule": "double"},
        {"detach_target": False, "target_rule": "vanilla"},
        {"net_arch": []},
        {"net_arch": [7]},
        {"net_arch": [9, 33, 5, 8]},
        {"n_steps": 3},
        {"gap_penalty": 0.7},
        {"gap_penalty": 0.7, "env_id": "Banana-v0", "mirror": True, "n_steps": 3, "detach_target": False},
        {"n_envs": 3},
        {"n_envs": 3, "n_steps": 4, "detach_target": False},
        {"n_steps": 3, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
        {"learning_rate": lambda remaining: 2e-3 * remaining},
        {"loss": "huber", "max_grad_norm": 0.05},
        {"loss": "huber", "scaling": True, "env_id": "CliffWalking-v1"},
        {"target_update_interval": 30, "tau": 1.0},
        {"train_freq": 8, "gradient_steps": 2, "batch_size": 1},
        {"policy_kwargs": {"optimizer_kwargs": {"betas": (0.5, 0.9), "eps": 1e-3}}},
        {"policy_kwargs": {"optimizer_class": th.optim.AdamW, "optimizer_kwargs": {"weight_decay": 3.0}}},
        {"env_id": "Banana-v0", "mirror": True, "n_steps": 3, "batch_size": 15},
    ],
    ids=lambda settings: ",".join(settings) or "defaults",
)
def test_both_paths_act_store_and_learn_alike_over_100_updates(settings, capsys):
    n_envs = settings.get("n_envs", 1)
    fused, torch = (make(fused, verbose=1, **settings).learn(424 * n_envs) for fused in (True, False))
    assert fused._n_updates == torch._n_updates >= 100
    assert [line for line in capsys.readouterr().out.splitlines() if line.startswith("Update path")] == [
        "Update path: fused",
        "Update path: torch (fused=False)",
    ]
    assert_same_state(fused, torch)
    assert fused.logger.name_to_value == pytest.approx(torch.logger.name_to_value, rel=1e-3, abs=1e-6)
    for name in BUFFER_ARRAYS:
        np.testing.assert_array_equal(getattr(fused.replay_buffer, name), getattr(torch.replay_buffer, name))
    assert (fused.replay_buffer.pos, fused.replay_buffer.full) == (torch.replay_buffer.pos, True)


@pytest.mark.parametrize("first", [True, False])
def test_a_model_saved_on_one_path_continues_on_the_other(first, tmp_path):
    trained = make(first).learn(200)
    trained.save(tmp_path / "model")
    trained.save_replay_buffer(tmp_path / "buffer")
    continued = []
    for fused in (True, False):
        model = DoubleDQN.load(tmp_path / "model", make().env, fused=fused)
        model.load_replay_buffer(tmp_path / "buffer")
        assert_same_state(model, trained, exactly=True)
        continued.append(model.learn(200, reset_num_timesteps=False))
    assert continued[0]._n_updates == trained._n_updates + 50
    assert_paths_agree(*continued)


def replace_parameters(model):
    model.set_parameters(copy.deepcopy(model.get_parameters()))


def move_weights(model):
    vector = th.nn.utils.parameters_to_vector(model.policy.parameters())
    th.nn.utils.vector_to_parameters(vector * 0.5, model.policy.parameters())


def replace_optimizer(model):
    model.policy.optimizer = th.optim.SGD(model.q_net.parameters())


@pytest.mark.parametrize(
    ("meddle", "path"),
    [
        (replace_parameters, "fused"),
        (move_weights, "fused"),
        (replace_optimizer, "torch for the optimizer"),
        (lambda model: model.policy.optimizer.state.clear(), "fused"),
        (lambda model: model.policy.optimizer.zero_grad(), "fused"),
        (lambda model: model.policy.optimizer.param_groups[0].update(weight_decay=0.5), "torch for the optimizer"),
        (lambda model: model.q_net.q_net[0].requires_grad_(False), "frozen"),
        (lambda model: model.q_net.q_net.__setitem__(1, th.nn.Tanh()), "the two networks differ"),
        (lambda model: model.q_net.q_net.__setitem__(1, th.nn.ELU()), "no twin for ELU"),
        (lambda model: model.q_net.register_forward_hook(lambda module, inputs, output: output * 2), "hooks"),
        (lambda model: model.q_net.q_net[0].weight.register_hook(lambda gradient: -gradient), "hooks"),
        (lambda model: setattr(model.q_net, "forward", lambda obs: model.q_net.q_net(obs).flip(1)), "forward"),
        (lambda model: setattr(model.q_net.q_net[0], "bias", th.nn.Parameter(th.ones(16))), "does not hold just"),
        (lambda model: vars(model).update(tau=0.5, gamma=0.5, target_rule="vanilla", n_steps=3), "fused"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*has been patched")
def test_a_callback_that_changes_the_model_is_obeyed(meddle, path):
    def run(fused):
        return make(fused).learn(200, EachStep(lambda callback: callback.n_calls == 100 and meddle(callback.model)))

    assert_paths_agree(run(True), run(False), path)


GRID = spaces.Box(0, 1, (3, 2, 2), bool)
SMALL_IMAGE = spaces.Box(0, 255, (4, 4, 3), np.uint8)
SPACES = {
    "Discrete": spaces.Discrete(7),
    "MultiDiscrete": spaces.MultiDiscrete([2, 5, 3]),
    "MultiBinary": spaces.MultiBinary([2, 3]),
    "boolean grid": GRID,
    "float64": spaces.Box(-1, 1, (3,), np.float64),
    "int8": spaces.Box(-3, 3, (2, 2), np.int8),
    "image": SMALL_IMAGE,
    "Dict": spaces.Dict(cell=spaces.Discrete(3), grid=GRID, place=spaces.Box(-1, 1, (2,), np.float64)),
}


class OwnSample(DoubleDQN):
    def _sample(self, batch_size):
        return super()._sample(batch_size)


@pytest.mark.parametrize(("cls", "path"), [(DoubleDQN, "fused"), (OwnSample, "torch for sampling (OwnSample")])
@pytest.mark.parametrize("name", SPACES)
def test_every_kind_of_observation_reaches_the_twins(name, cls, path):
    def run(fused):
        env = make_vec_env(lambda: Scripted(scores=[1.0], observation_space=copy.deepcopy(SPACES[name])), 2)
        policy = "MultiInputPolicy" if name == "Dict" else "MlpPolicy"
        settings = {"n_steps": 2, "batch_size": 8, "learning_starts": 8, "exploration_decay": 0.5, "seed": 0}
        return cls(policy, env, fused=fused, policy_kwargs={"net_arch": [8]}, **settings).learn(80)

    fast, slow = run(True), run(False)
    assert_paths_agree(fast, slow, path)
    assert fast.replay_buffer.actions.tolist() == slow.replay_buffer.actions.tolist()


def test_a_discrete_observation_outside_its_space_is_an_error_not_a_stray_write():
    model = DoubleDQN("MlpPolicy", Scripted(observation_space=spaces.Discrete(3))).learn(8)
    model.replay_buffer.observations[:] = 3
    with pytest.raises(ValueError, match="outside its observation_space"):
        model.train(1, 4)


def test_without_numbas_compiler_all_runs_in_torch(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", 1)
    assert make().learn(40)._engine.path == "torch (NUMBA_DISABLE_JIT is set)"


def test_vec_normalize_still_stores_raw_observations(capsys):
    def stored(wrap):
        model = DoubleDQN("MlpPolicy", wrap(make_vec_env("CartPole-v1")), learning_starts=50, verbose=1, seed=0)
        return model.learn(60).replay_buffer.observations[:50]

    np.testing.assert_allclose(stored(VecNormalize), stored(lambda env: env))
    assert "torch for sampling (the environment is under VecNormalize)" in capsys.readouterr().out


def test_a_copy_made_while_learning_trains_its_own_weights():
    copies = []
    model = make().learn(60, EachStep(lambda c: c.n_calls == 40 and copies.append(copy.deepcopy(c.model))))
    before = learned_state(model)
    copies[0].train(3, 16)
    th.testing.assert_close(learned_state(model), before, rtol=0, atol=0)


def test_the_moments_of_dead_units_never_turn_denormal():
    model = make().learn(40)
    model.q_net.q_net[0].bias.data[0] = -1e3
    state = model.policy.optimizer.state[model.q_net.q_net[0].bias]
    state["exp_avg"][0] = state["exp_avg_sq"][0] = float(NEGLIGIBLE) * 1.01
    model.train(20, 16)
    assert state["exp_avg"][0] == state["exp_avg_sq"][0] == 0


def test_weights_that_decay_never_turn_denormal():
    model = make(policy_kwargs={"optimizer_class": th.optim.AdamW, "optimizer_kwargs": {"weight_decay": 1000}}).learn(
        24
    )
    model.q_net.q_net[0].bias.data[0] = -1e30  # a dead unit, whose weights only decay
    model.policy.optimizer.state.clear()
    model.train(80, 16)
    assert model.q_net.q_net[0].weight[0].tolist() == [0] * 4


@pytest.mark.parametrize("width", [100, 192, 333])
def test_mostly_empty_inputs_learn_alike_on_both_paths(width):
    def run(fused):
        env = Scripted(scores=[1.0], observation_space=spaces.MultiDiscrete([width - 40, 20, 20]))
        network = {"net_arch": [width // 9]}
        return DoubleDQN("MlpPolicy", env, fused=fused, policy_kwargs=network, gap_penalty=0.5, seed=0).learn(100)

    assert_paths_agree(run(True), run(False))


def test_threads_are_limited_only_while_learning():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    model, during = make().learn(4), []
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        model.learn(4, EachStep(lambda _: during.append(blas_threads())))
        assert (during[0], blas_threads()) == ({1}, before)


def test_a_stored_action_outside_the_space_is_an_error_not_a_stray_write():
    model = DoubleDQN("MlpPolicy", gym.make("CartPole-v1")).learn(8)
    model.replay_buffer.actions[:] = 7
    with pytest.raises(IndexError, match="outside the action space"):
        model.train(1, 4)


def test_a_global_optimizer_hook_is_called():
    calls = []
    with register_optimizer_step_post_hook(lambda *_: calls.append(1)):
        assert make().learn(100)._n_updates == len(calls) > 0


@pytest.mark.parametrize("method", ["_on_step", "_loss"])
def test_a_subclass_that_changes_the_model_is_obeyed_without_any_callback(method):
    def meddle(model, *args):
        result = getattr(DoubleDQN, method)(model, *args)
        if model.num_timesteps == 100:
            model.q_net.register_forward_hook(lambda _, __, q_values: -q_values)
        return result

    cls = type("Meddling", (DoubleDQN,), {method: meddle})
    assert_paths_agree(make(True, cls=cls).learn(200), make(False, cls=cls).learn(200), "hooks")


def test_the_rivals_in_a_race_obey_a_patch_between_two_runs(monkeypatch):
    model = make(gamma="auto").learn(60)
    rivals = [sibling.attributes["_engine"] for sibling in model._team.siblings.values()]
    assert {(engine.path, engine.has_callbacks) for engine in rivals} == {("fused", False)}
    monkeypatch.setattr(th.nn.ReLU, "forward", lambda _, inputs: th.tanh(inputs))
    with pytest.warns(UserWarning, match="has been patched"):
        model.learn(4, reset_num_timesteps=False)
    assert all("has been patched" in engine.path for engine in rivals)
