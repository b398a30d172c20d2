"""A sibling is another set of networks that learns from a model's replay buffer, by the model's own ``train``.

For that, it takes the place of the model's networks for a moment. Whatever a user sees is the model's own.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import get_parameters_by_name

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN


class Sibling:
    """It starts as a copy of the model's networks and optimizer.

    :param settings: Those that it has in place of the model's, such as ``gamma``.
    """

    def __init__(self, model: "DoubleDQN", settings: dict[str, Any]) -> None:
        policy = deepcopy(model.policy)
        self.rewards: np.ndarray | None = None  # to learn from, in place of those in the buffer
        self.attributes: dict[str, Any] = settings | {
            "policy": policy,
            "q_net": policy.q_net,
            "q_net_target": policy.q_net_target,
            "batch_norm_stats": get_parameters_by_name(policy.q_net, ["running_"]),
            "batch_norm_stats_target": get_parameters_by_name(policy.q_net_target, ["running_"]),
            "_engine": type(model._engine)(model, model._twins),
            "_reviews": deepcopy(model._reviews),
            "_n_updates": model._n_updates,
            "_logger": Logger(None, []),
            "verbose": 0,
        }

    def run(self, model: "DoubleDQN", function: Callable[..., Any], *arguments: Any) -> Any:
        """Call ``function`` while the model has this sibling's attributes in place of its own."""
        of_model, of_buffer = vars(model), vars(model.replay_buffer)
        lent = {"gamma": self.attributes.get("gamma"), "rewards": self.rewards}
        lent = {name: value for name, value in lent.items() if value is not None and name in of_buffer}
        models_own, buffers_own = {name: of_model[name] for name in self.attributes}, {x: of_buffer[x] for x in lent}
        self.attributes["_engine"].follow(model._engine)
        try:
            of_model.update(self.attributes)
            of_buffer.update(lent)
            return function(*arguments)
        finally:
            self.attributes["_n_updates"] = of_model["_n_updates"]
            of_model.update(models_own)
            of_buffer.update(buffers_own)

    def trade_places(self, model: "DoubleDQN") -> None:
        """Exchange what the two have learned. The model keeps its own objects, since a user may hold on to those."""
        of_model, of_sibling = learned_state(model), self.run(model, learned_state, model)
        restore_state(model, of_sibling)
        self.run(model, restore_state, model, of_model)
        self.attributes["_engine"].is_judged = model._engine.is_collecting = False  # both optimizers have new tensors


def learned_state(model: "DoubleDQN") -> dict[str, Any]:
    """A copy of all that the model's present networks have learned, as plain data."""
    optimizer = model.policy.optimizer.state_dict()
    return {
        "weights": _as_arrays(model.policy.state_dict()),
        "moments": {index: _as_arrays(state) for index, state in optimizer["state"].items()},
        "groups": deepcopy(optimizer["param_groups"]),
        "reviews": model._reviews.to_saved(),
        "n_updates": model._n_updates,
    }


def restore_state(model: "DoubleDQN", state: dict[str, Any]) -> None:
    moments = {index: _as_tensors(arrays) for index, arrays in state["moments"].items()}
    model.policy.load_state_dict(_as_tensors(state["weights"]))
    model.policy.optimizer.load_state_dict({"state": moments, "param_groups": state["groups"]})
    model._engine.is_judged = False  # the optimizer has new tensors, which compiled code has yet to find
    model._reviews.restore(dict(state["reviews"]))
    model._n_updates = state["n_updates"]


def _as_arrays(values: dict[str, Any]) -> dict[str, Any]:
    return {name: x.cpu().numpy().copy() if isinstance(x, th.Tensor) else x for name, x in values.items()}


def _as_tensors(values: dict[str, Any]) -> dict[str, Any]:
    return {name: th.tensor(x) if isinstance(x, np.ndarray) else x for name, x in values.items()}
