"""``DoubleDQN``'s fused path."""

from typing import Any

import numpy as np

from sb3_banana.ddqn.fused import allow_list, batches, network
from sb3_banana.ddqn.fused.binding import Learner
from sb3_banana.ddqn.fused.updates import ONLINE


class FusedLearner(Learner):
    def __init__(self, model: Any) -> None:
        super().__init__(model, allow_list.TWINNED_METHODS)
        self.layers = self.tables.reshape(len(self.tables), -1, 2)
        self.online_layers = self.layers[ONLINE]
        self.widths = np.array(allow_list.layer_widths(model), np.int64)

    def greedy_actions(self, observations: np.ndarray) -> np.ndarray:
        actions = np.empty(len(observations), np.int64)
        network.greedy_actions(self.online_layers, self.widths, np.ascontiguousarray(observations, np.float32), actions)
        return actions

    def _loss_and_gradient(self, batch_size: int) -> float:
        model = self.model
        batch = self._gather(*self._uniform_places(batch_size))
        selector, evaluator = self._roles()
        loss = batches.loss_and_gradient(
            self.layers, self.widths, batch, selector, evaluator, model.detach_target, model.loss == "huber"
        )
        return model._finite(loss)
