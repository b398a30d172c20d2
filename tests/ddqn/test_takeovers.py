"""A subclass is trusted, and is told once which settings its own methods have taken over."""

import re

import pytest
import torch as th
from stable_baselines3 import DQN

from sb3_banana import DoubleDQN, Rainbow

SMALL = {"learning_starts": 10, "batch_size": 8, "buffer_size": 200, "policy_kwargs": {"net_arch": [8]}}


class RareTargetUpdates(DoubleDQN):
    def train(self, gradient_steps, batch_size):
        self._optimize(self._loss(self._sample(batch_size), self.q_net, self.q_net_target))
        self._n_updates += 1
        if self._n_updates % 20 == 0:
            self._update_target()


class WithoutGamma(Rainbow):
    def _loss(self, replay_data, selector, evaluator):
        return self.q_net.outputs(replay_data.observations).square().mean()


def test_a_train_that_moves_the_target_network_every_20_updates_is_not_refused():
    model = RareTargetUpdates("MlpPolicy", "CartPole-v1", tau=1.0, **SMALL).learn(168)
    assert model._n_updates == 40
    th.testing.assert_close(model.q_net_target.state_dict(), model.q_net.state_dict())


@pytest.mark.parametrize(
    ("cls", "method", "named", "unnamed"),
    [(RareTargetUpdates, "train", "tau", "mirror"), (WithoutGamma, "_loss", "gamma, .*prioritized", "tau")],
)
def test_the_settings_in_use_that_a_method_takes_over_are_named_once(cls, method, named, unnamed, capsys):
    cls("MlpPolicy", "CartPole-v1", **SMALL).learn(20).learn(20)
    (message,) = [line for line in capsys.readouterr().err.splitlines() if "only if your" in line]
    assert re.search(f"only if your {method} .*{named}", message)
    assert unnamed not in message


def test_sb3s_own_train_and_loop_can_be_borrowed(capsys):
    class Stock(DoubleDQN):
        train, collect_rollouts = DQN.train, DQN.collect_rollouts

    model = Stock("MlpPolicy", "CartPole-v1", exploration_fraction=0.5, max_grad_norm=10, scaling=True, **SMALL)
    assert model.learn(100).exploration_rate == 0.01
    assert (model.q_net.features_extractor.factor != 1).any()
    assert "only if your train uses" in capsys.readouterr().err


@pytest.mark.parametrize("cls", [DoubleDQN, Rainbow])
def test_our_own_classes_take_nothing_over(cls, capsys):
    cls("MlpPolicy", "CartPole-v1", **SMALL).learn(20)
    assert "only if your" not in capsys.readouterr().err
