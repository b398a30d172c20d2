"""Rainbow's fast path against its definition in torch."""

import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

from sb3_banana import Rainbow
from tests.ddqn.toys import assert_same_state
from tests.rainbow.models import SWITCHES, make, short_episodes


class Watch(BaseCallback):
    """Notes the paths that a run takes, and may meddle at step 50."""

    def __init__(self, meddle=None):
        super().__init__()
        self.meddle, self.paths = meddle, set()

    def _on_step(self):
        self.paths.add(self.model._engine.path)
        if self.meddle and self.num_timesteps == 50:
            self.meddle(self.model)
        return True


def run_both(meddle=None, env_id="CartPole-v1", n_envs=1, **settings):
    # A support's first growth makes all atoms' weights alike. Without noise, the layers below them then get a gradient
    # of mere rounding errors for one step, which Adam magnifies.
    # With noise, they make the greedy action a matter of rounding, and so whether a return is cut.
    settings |= (
        {"cut_returns": False}
        if settings.get("noisy", True) and "v_max" not in settings
        else {"v_min": -10, "v_max": 10}
    )
    watch = Watch(meddle)
    fast = make(short_episodes(env_id, n_envs), **settings).learn(90, watch)
    slow = make(short_episodes(env_id, n_envs), **settings, fused=False).learn(90, Watch(meddle))
    assert fast.replay_buffer.actions.tolist() == slow.replay_buffer.actions.tolist()
    assert slow._engine.path == "torch (fused=False)"
    assert_same_state(fast, slow)
    assert fast.logger.name_to_value == pytest.approx(slow.logger.name_to_value, rel=1e-3, abs=1e-6)
    if fast.prioritized:
        ours, theirs = (model.replay_buffer.priorities.tree.weights for model in (fast, slow))
        assert ours == pytest.approx(theirs, abs=1e-3)
    return watch.paths


@pytest.mark.parametrize(
    "settings",
    [
        *SWITCHES.values(),
        {"n_atoms": 1, "loss": "huber", "max_grad_norm": 0.05},
        {"target_rule": "randomized", "net_arch": [9, 7, 5]},
        {"target_rule": "vanilla", "net_arch": []},
        {"gap_penalty": 0.7},
        {"v_max": 10, "scaling": True},
        {"env_id": "FrozenLake-v1", "policy_kwargs": {"optimizer_class": th.optim.AdamW}},
        {"gap_penalty": 0.7, "n_atoms": 1, "prioritized": False},
        {"target_rule": "randomized", "n_atoms": 1, "noisy": False, "detach_target": False},
        {"n_envs": 3, "exploration_final_eps": 0.5, "net_arch": [7]},
        {"env_id": "Banana-v0", "mirror": True, "n_steps": 1},
        {"target_update_interval": 30, "tau": 1.0, "train_freq": 8, "gradient_steps": 2},
        {"learning_rate": lambda left: 2e-3 * left, "policy_kwargs": {"optimizer_kwargs": {"betas": (0.5, 0.9)}}},
    ],
)
def test_both_paths_play_and_learn_alike(settings):
    assert run_both(**settings) == {"fused"}


@pytest.mark.parametrize(
    "meddle",
    [
        lambda model: model.set_parameters(make().learn(30).get_parameters()),
        lambda model: model.q_net.trunk.requires_grad_(False),
        lambda model: model.q_net.trunk.register_forward_hook(lambda module, inputs, output: 2 * output),
        lambda model: model.q_net.trunk.append(th.nn.Tanh()),
        lambda model: model.q_net.trunk.pop(1),
    ],
)
def test_the_fast_path_notices_what_a_callback_changes(meddle):
    assert "fused" in run_both(meddle)


class OwnLoss(Rainbow):
    def _loss(self, *args):
        return 2 * super()._loss(*args)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"n_atoms": 1, "detach_target": False}, "detach_target=False with noisy"),
        ({"cls": OwnLoss}, "its own _loss"),
        ({"policy_kwargs": {"activation_fn": th.nn.ELU}}, "ELU"),
        ({"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}}, "Adam"),
        ({"env": VecNormalize(short_episodes())}, "VecNormalize"),
    ],
)
def test_what_the_fast_path_does_not_know_runs_in_torch(settings, reason):
    watch = Watch()
    make(**settings).learn(28, watch)
    (path,) = watch.paths
    assert path.startswith("torch") and reason in path


def test_the_gap_penalty_reaches_a_subclasses_own_loss():
    (path,) = run_both(cls=OwnLoss, gap_penalty=0.7)
    assert "its own _loss" in path


def test_a_subclasses_sampling_keeps_the_compiled_loss_and_its_priorities():
    class HalfWeights(Rainbow):
        def _sample(self, batch_size):
            samples = super()._sample(batch_size)
            return samples._replace(weights=samples.weights / 2)

    assert run_both(cls=HalfWeights) == {"torch for sampling (HalfWeights has its own _sample), fused for the rest"}


def test_a_network_of_over_a_million_weights_is_fused_too():
    watch = Watch()
    make(net_arch=[700, 700], n_atoms=1).learn(24, watch)
    assert watch.paths == {"fused"}
