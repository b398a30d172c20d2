"""What you read is what runs: edits, patches and overrides are obeyed, and cost only the part that they replace."""

import functools
import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from stable_baselines3.common import buffers, off_policy_algorithm, policies
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

import sb3_banana
from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.ddqn import ddqn, exploration, targets
from sb3_banana.fused import definitions
from sb3_banana.fused.definitions import twinned
from sb3_banana.rainbow import categorical
from sb3_banana.rainbow.noisy import NoisyLinear
from sb3_banana.spaces import masks
from tests.ddqn.test_fused import EachStep, make
from tests.ddqn.toys import assert_paths_agree, learned_state


def differ(first, second):
    return not th.allclose(learned_state(first)[0], learned_state(second)[0], atol=1e-5)


PATCHES = {
    "td_target": (targets, "td_target", lambda result: result - 5),
    "mse_loss": (th.nn.functional, "mse_loss", th.negative),
    "QNetwork.forward": (QNetwork, "forward", lambda q_values: q_values - th.tensor([0.0, 100.0])),  # an action mask
    "ReLU.forward": (th.nn.ReLU, "forward", th.tanh),
    "relu": (th.nn.functional, "relu", th.tanh),
    "preprocess_obs": (policies, "preprocess_obs", th.negative),
    "DoubleDQN._loss": (DoubleDQN, "_loss", th.negative),
    "BaseBuffer.sample": (buffers.BaseBuffer, "sample", lambda batch: batch._replace(rewards=-batch.rewards)),
    "NoisyLinear.forward": (NoisyLinear, "forward", th.negative),
    "project": (categorical, "project", lambda target: target.flip(1)),
}


def patch(monkeypatch, owner, name, change):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, functools.wraps(original)(lambda *a, **k: change(original(*a, **k))))


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_changes_what_a_default_run_learns_and_is_named(name, monkeypatch):
    settings = {"cls": Rainbow, "v_max": 50} if name in ("NoisyLinear.forward", "project") else {}
    unpatched = make(**settings).learn(100)
    patch(monkeypatch, *PATCHES[name])
    with pytest.warns(UserWarning, match=f"{name} has been patched"):
        patched = make(**settings).learn(100)
    assert differ(patched, unpatched)
    assert_paths_agree(patched, make(fused=False, **settings).learn(100), f"{name} has been patched")


@pytest.mark.filterwarnings("error")
def test_code_that_has_no_twin_is_patched_at_no_cost(monkeypatch):
    unpatched = make().learn(100)
    patch(monkeypatch, exploration, "random_action", np.zeros_like)
    assert differ(make().learn(100), unpatched)
    assert_paths_agree(make().learn(100), make(fused=False).learn(100))


def test_a_name_that_is_bound_to_another_module_is_obeyed(monkeypatch):
    unpatched = make().learn(100)
    mine = SimpleNamespace(**vars(targets) | {"td_losses": lambda q_taken, *_: q_taken})
    monkeypatch.setattr(ddqn, "targets", mine)
    with pytest.warns(UserWarning, match="ddqn.targets has been patched"):
        assert differ(make().learn(100), unpatched)


def test_a_q_network_that_is_patched_to_a_mere_chain_of_its_layers_is_obeyed(monkeypatch):
    monkeypatch.setattr(QNetwork, "forward", lambda self, observations: self.q_net(observations))
    with pytest.warns(UserWarning, match="QNetwork.forward has been patched"):
        assert_paths_agree(*(make(fused, scaling=True).learn(60) for fused in (True, False)), "patched")


def test_another_release_of_sb3_keeps_the_fused_path(monkeypatch):
    namespace = dict(vars(buffers))
    exec("def sample(self, batch_size, env=None): raise NotImplementedError", namespace)
    monkeypatch.setattr(buffers.BaseBuffer, "sample", namespace["sample"])
    assert make().learn(40)._engine.path == "fused"


@pytest.mark.filterwarnings("ignore:.*has been patched")
@pytest.mark.parametrize("name", ["td_target", "QNetwork.forward"])
def test_a_patch_in_mid_run_is_obeyed(name):
    def run(fused):
        with pytest.MonkeyPatch.context() as monkeypatch:
            return make(fused).learn(100, EachStep(lambda c: c.n_calls == 48 and patch(monkeypatch, *PATCHES[name])))

    assert_paths_agree(run(True), run(False), f"{name} has been patched")


@pytest.mark.filterwarnings("ignore:.*has been patched")
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (DoubleDQN, "collect_rollouts"),
        (off_policy_algorithm.OffPolicyAlgorithm, "_store_transition"),
        (off_policy_algorithm.OffPolicyAlgorithm, "_update_info_buffer"),
        (buffers.ReplayBuffer, "add"),
        (th.optim.Adam, "step"),
        (th.nn.utils, "clip_grad_norm_"),
        (DoubleDQN, "train"),
    ],
)
def test_a_patch_is_called_as_often_as_on_the_torch_path(owner, name, monkeypatch):
    make()  # torch wraps Adam.step when it makes its first optimizer
    calls = []
    patch(monkeypatch, owner, name, lambda result: calls.append(1) or result)
    counts = [make(fused, max_grad_norm=1).learn(60) and len(calls) for fused in (True, False)]
    assert counts[1] == 2 * counts[0] > 0


def test_a_patch_of_sb3s_vec_env_is_obeyed(monkeypatch):
    patch(monkeypatch, DummyVecEnv, "step_wait", lambda step: (step[0], -step[1], *step[2:]))
    assert set(DoubleDQN("MlpPolicy", "CartPole-v1").learn(8).replay_buffer.rewards[:8, 0]) == {-1}


def test_one_of_torchs_functions_in_the_place_of_another_is_a_patch(monkeypatch):
    monkeypatch.setattr(th.nn.functional, "mse_loss", th.nn.functional.smooth_l1_loss)
    with pytest.warns(UserWarning, match="mse_loss has been patched"):
        assert_paths_agree(make().learn(100), make(loss="huber", fused=False).learn(100), "mse_loss")


LEARNING = "sampling and the loss"
THIRD_LOSS = [
    ("targets.py", '"mse", "huber"]', '"mse", "huber", "l1"]'),
    (
        "targets.py",
        '    if loss == "huber"',
        '    if loss == "l1":\n        return (q_taken - targets).abs()\n    if loss == "huber"',
    ),
]
# The edits, and the path that follows. The one with the third loss has its hashes renewed, as its author would.
EDITS = [
    (
        [
            ("ddqn.py", "# 1. Draw a batch", "# A note.\n\n            # 1. Draw a batch"),
            ("targets.py", "True for", ""),
        ],
        "fused",
    ),
    ([("targets.py", "return rewards + (1", "return -5 + rewards + (1")], f"{LEARNING} (sb3_banana.ddqn.targets has"),
    ([("ddqn.py", "self._optimize(loss)", "self._optimize(-loss)")], "torch (sb3_banana.ddqn.ddqn has been edited)"),
    ([("ddqn.py", "\nObservation =", "\nimport my_targets as targets\nObservation =")], "ddqn has been edited"),
    ([("../recipe/scaling.py", "REACH = 8.0", "REACH = 0.1")], "sb3_banana.recipe.scaling has been edited"),
    (THIRD_LOSS, f"{LEARNING} (there is no twin for loss='l1')"),
]
EDITED_RUNS = """
import importlib, json, pathlib, sys
from sb3_banana.fused import definitions

for edits in {edits!r}:
    sources = {{}}
    for file, old, new in edits:
        path = pathlib.Path("sb3_banana/ddqn", file)
        source = path.read_text(encoding="utf-8")
        sources.setdefault(path, source)
        assert old in source, old
        path.write_text(source.replace(old, new), encoding="utf-8", newline="\\r\\n")
    for name in [name for name in sys.modules if name.startswith(("sb3_banana.ddqn", "sb3_banana.recipe"))]:
        del sys.modules[name]
    ddqn = importlib.import_module("sb3_banana.ddqn")
    loss = ddqn.targets.Loss.__args__[-1] if len(ddqn.targets.Loss.__args__) == 3 else "mse"
    if loss != "mse":
        definitions.HASHES["targets"] = definitions.SEALS[ddqn.targets].digest
    settings = dict(seed=1, scaling=True, learning_rate=0.01, loss=loss)
    models = [ddqn.DoubleDQN("MlpPolicy", "CartPole-v1", fused=x, **settings).learn(100) for x in (True, False)]
    print(json.dumps([models[0]._engine.path, *(model.q_net.q_net[0].weight.sum().item() for model in models)]))
    for path, source in sources.items():
        path.write_text(source, encoding="utf-8")
"""


def test_an_edited_copy_of_the_package_learns_what_it_says(tmp_path):
    shutil.copytree(Path(sb3_banana.__file__).parent, tmp_path / "sb3_banana", ignore=shutil.ignore_patterns("*.pyc"))
    my_targets = (
        Path(targets.__file__).read_text(encoding="utf-8").replace("return rewards + (1", "return -rewards + (1")
    )
    (tmp_path / "my_targets.py").write_text(my_targets, encoding="utf-8")
    command = [sys.executable, "-B", "-c", EDITED_RUNS.format(edits=[edits for edits, _ in EDITS])]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    paths, sums, sums_in_torch = zip(*map(json.loads, result.stdout.splitlines()), strict=True)
    assert paths[0] == "fused"  # comments, docstrings and Windows' line endings are no edit
    assert [path for path, (_, expected) in zip(paths, EDITS, strict=True) if expected not in path] == []
    assert sums == pytest.approx(sums_in_torch, abs=1e-3)
    assert min(abs(edited - sums[0]) for edited in sums[1:]) > 0.01
    assert "UserWarning: sb3_banana.ddqn.targets has been edited" in result.stderr


@pytest.mark.parametrize("edit", ["self._optimize(loss)", "self._optimize(-loss)"])
@pytest.mark.filterwarnings("ignore:my_ddqn has been edited")
def test_a_copy_of_ddqn_py_trains_and_keeps_its_twins_until_it_is_edited(edit, tmp_path, monkeypatch):
    source = Path(ddqn.__file__).read_text(encoding="utf-8")
    (tmp_path / "my_ddqn.py").write_text(source.replace("self._optimize(loss)", edit), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        copy = importlib.import_module("my_ddqn").DoubleDQN
        fast, slow = (make(fused, cls=copy).learn(100) for fused in (True, False))
    finally:
        del sys.modules["my_ddqn"]
    is_edited = "-" in edit
    assert_paths_agree(fast, slow, "torch (my_ddqn has been edited)" if is_edited else "fused")
    assert differ(fast, make().learn(100)) == is_edited


@pytest.mark.parametrize(("name", "value"), [("ILLEGAL", 5.0), ("legal_only", lambda q_values, _: q_values)])
def test_a_patch_is_found_whether_it_comes_before_the_seal_or_after(name, value, monkeypatch):
    monkeypatch.setattr(masks, name, value)
    assert definitions.SEALS[masks].alteration() == f"sb3_banana.spaces.masks.{name} has been patched"
    monkeypatch.setattr(definitions, "SEALS", {})
    assert definitions.Seal(masks).alteration() == "sb3_banana.spaces.masks has been edited"


def test_the_hashes_are_those_of_todays_modules():
    """After changing one of them, and any twin that it concerns, run ``python -m sb3_banana.fused.definitions``."""
    ours = {name: digest for name, digest in definitions.current_hashes().items() if name.startswith("sb3_banana.")}
    assert ours == definitions.HASHES


class OwnLoss(DoubleDQN):
    def _loss(self, *args):
        return 3 * super()._loss(*args) + self.q_net.q_net[0].weight.square().sum()


class DropoutInTheLoss(DoubleDQN):
    def _loss(self, *args):
        return th.nn.functional.dropout(super()._loss(*args), training=self.q_net.training)


class LossOfOneLayer(DoubleDQN):
    def _loss(self, *args):  # Adam must pass over the weights that this leaves without a gradient
        return super()._loss(*args) if self._n_updates % 2 == 0 else self.q_net.q_net[0].weight.square().sum()


class OwnSample(DoubleDQN):
    def _sample(self, batch_size):
        samples = super()._sample(batch_size)
        return samples._replace(rewards=-samples.rewards)


class SampleWithAGradient(DoubleDQN):
    def _sample(self, batch_size):
        samples = super()._sample(batch_size)
        return samples._replace(rewards=self.q_net(samples.observations)[:, :1])


class OwnOptimize(DoubleDQN):
    def _optimize(self, loss):
        super()._optimize(-loss)


class OwnTarget(DoubleDQN):
    def _update_target(self):
        self.q_net_target.load_state_dict(self.q_net.state_dict())


class OwnPredict(DoubleDQN):
    def predict(self, observation, *args, **kwargs):
        return np.ones(len(observation), int), None


class OwnTrain(DoubleDQN):
    def train(self, gradient_steps, batch_size):
        super().train(2 * gradient_steps, batch_size)


class CopiedTrain(DoubleDQN):
    @twinned  # as someone would who copies train() to change it
    def train(self, gradient_steps, batch_size):
        self._optimize(-self._loss(self._sample(batch_size), self.q_net, self.q_net))
        self._update_target()
        self._n_updates += 1


class OwnBuffer(buffers.ReplayBuffer):
    def add(self, obs, next_obs, action, reward, done, infos):
        super().add(obs, next_obs, action, -reward, done, infos)


class Negated(FlattenExtractor):
    def forward(self, observations):
        return -observations


NETWORK = "acting and sampling and the loss"
LEAN_BUFFER = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}


@pytest.mark.parametrize(
    ("settings", "in_torch"),
    [
        ({"cls": OwnLoss, "max_grad_norm": 0.5}, "sampling and the loss (OwnLoss has its own _loss)"),
        ({"cls": LossOfOneLayer, "max_grad_norm": 0.5}, "sampling and the loss (LossOfOneLayer has its own _loss)"),
        ({"cls": DropoutInTheLoss}, "sampling and the loss (DropoutInTheLoss has its own _loss)"),
        ({"cls": OwnSample, "n_steps": 3}, "sampling (OwnSample has its own _sample)"),
        ({"cls": SampleWithAGradient}, "sampling (SampleWithAGradient has its own _sample)"),
        ({"cls": OwnOptimize}, "sampling and the loss and the optimizer (OwnOptimize has its own _optimize)"),
        ({"cls": OwnTarget}, "the target update (OwnTarget has its own _update_target)"),
        ({"cls": OwnPredict}, None),
        ({"cls": OwnTrain}, None),
        ({"cls": CopiedTrain}, None),
        (
            {"replay_buffer_class": OwnBuffer},
            "sampling (the replay buffer is not SB3's plain one)",
        ),
        (LEAN_BUFFER, "sampling (the replay buffer is not SB3's plain one)"),
        ({"policy_kwargs": {"activation_fn": th.nn.ELU}}, f"{NETWORK} (there is no twin for ELU(alpha=1.0))"),
        (
            {"policy_kwargs": {"features_extractor_class": Negated}},
            f"{NETWORK} (Negated has its own forward)",
        ),
        (
            {"policy_kwargs": {"optimizer_class": th.optim.RMSprop}},
            "the optimizer (the optimizer is not plain Adam or AdamW)",
        ),
        (
            {"policy_kwargs": {"optimizer_kwargs": {"amsgrad": True}}},
            "the optimizer (the optimizer is not plain Adam or AdamW)",
        ),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_customization_is_obeyed_and_costs_only_its_own_part(settings, in_torch, capsys):
    mixed = make(verbose=1, **settings).learn(100, log_interval=None)
    path = f"torch for {in_torch}, fused for the rest" if in_torch else "fused"
    assert f"Update path: {path}\n" in capsys.readouterr().out
    assert_paths_agree(mixed, make(fused=False, **settings).learn(100), path)


class RebindsTheTarget(DoubleDQN):
    def _update_target(self):
        for online, target in zip(self.q_net.parameters(), self.q_net_target.parameters(), strict=True):
            target.data = (online.data + target.data) / 2


class RebindsInTheLoss(DoubleDQN):
    def _loss(self, *args):
        self.q_net.q_net[0].weight.data = self.q_net.q_net[0].weight.data.clamp(-0.3, 0.3)
        return super()._loss(*args)


class RebindsAfterTraining(DoubleDQN):
    def train(self, *args, **kwargs):
        super().train(*args, **kwargs)
        self.q_net.q_net[-1].bias.data = -self.q_net.q_net[-1].bias.data


class RebindsTheGradients(DoubleDQN):
    def _setup_model(self):
        super()._setup_model()
        self.policy.optimizer.register_step_pre_hook(self.clamp)

    def clamp(self, *_):
        for parameter in self.q_net.parameters():
            parameter.grad.data = parameter.grad.data.clamp(-0.1, 0.1)


class RainbowWithThePlainLoss(Rainbow):
    _loss = DoubleDQN._loss


@pytest.mark.parametrize(
    ("cls", "path"),
    [
        (RebindsTheTarget, "torch for the target update"),
        (RebindsInTheLoss, "its own _loss), fused"),
        (RebindsAfterTraining, "fused"),
        (RebindsTheGradients, "torch for the optimizer"),
        (RainbowWithThePlainLoss, "its own _loss), fused"),
    ],
)
def test_a_subclass_that_gives_tensors_new_memory_or_borrows_a_method_is_obeyed(cls, path):
    settings = {"cls": cls, "gradient_steps": 3, "exploration_initial_eps": 0.1}
    settings |= {"n_atoms": 1, "noisy": False, "prioritized": False} if cls is RainbowWithThePlainLoss else {}
    assert_paths_agree(*(make(fused, **settings).learn(60) for fused in (True, False)), path)


def test_a_network_need_not_be_a_sequence_of_layers():
    class OneLayer(DQNPolicy):
        def make_q_net(self):
            network = super().make_q_net()
            network.q_net = th.nn.Linear(4, 2)
            return network

    assert DoubleDQN(OneLayer, "CartPole-v1").learn(80)._n_updates == 4


def test_a_private_name_that_torch_has_lost_means_the_torch_path(monkeypatch, capsys):
    monkeypatch.setattr("sb3_banana.fused.verdict.TENSOR_HOOKS", ("_renamed_hooks",))
    assert make(verbose=1).learn(40)._n_updates == 5
    assert "Update path: torch (the fused path cannot inspect this model" in capsys.readouterr().out


def test_a_loss_that_has_no_branch_is_refused():
    with pytest.raises(ValueError, match="no branch for loss='mine'"):
        targets.td_losses(th.zeros(1, 1), th.ones(1, 1), "mine")
