"""A subclass's own ``train`` or ``_loss`` obeys the settings, or is refused."""

import pytest
from stable_baselines3 import DQN

from sb3_banana import DoubleDQN, Rainbow

SMALL = {"learning_starts": 10, "batch_size": 8, "buffer_size": 200, "policy_kwargs": {"net_arch": [8]}}


class StockTrain(DoubleDQN):
    train = DQN.train


class NoPriorities(Rainbow):
    def _loss(self, replay_data, selector, evaluator):
        return self.q_net.outputs(replay_data.observations).square().mean()


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (StockTrain, {}, "tau, .* never calls self._update_target"),
        (StockTrain, {"target_update_interval": 9, "gap_penalty": 0.5}, "gap_penalty .* self._penalize_gaps"),
        (StockTrain, {"target_update_interval": 9, "mirror": True}, "mirror .* self._sample"),
        (NoPriorities, {}, "prioritized=True .* self._update_priorities"),
    ],
)
def test_a_setting_that_would_be_dropped_is_refused(cls, settings, message):
    with pytest.raises(ValueError, match=message):
        cls("MlpPolicy", "Banana-v0", **{"max_grad_norm": 10, **SMALL, **settings}).learn(100)


def test_one_that_does_its_duties_in_its_own_way_trains():
    class Copying(StockTrain):
        def train(self, *args, **kwargs):
            super().train(*args, **kwargs)
            self.q_net_target.load_state_dict(self.q_net.state_dict())

    settings = {"max_grad_norm": 10, "scaling": True, **SMALL}
    model = Copying("MlpPolicy", "Banana-v0", **settings).learn(100)
    assert (model.q_net.features_extractor.factor != 1).any()
    assert NoPriorities("MlpPolicy", "Banana-v0", prioritized=False, **SMALL).learn(100)._n_updates == 23


def test_a_loop_of_ones_own_is_refused_where_it_would_leave_epsilon_at_1():
    class StockLoop(DoubleDQN):
        collect_rollouts = DQN.collect_rollouts

    with pytest.raises(ValueError, match=r"exploration_decay .* collect_rollouts"):
        StockLoop("MlpPolicy", "Banana-v0", **SMALL).learn(100)
    assert StockLoop("MlpPolicy", "Banana-v0", exploration_fraction=0.5, **SMALL).learn(100).exploration_rate == 0.01
