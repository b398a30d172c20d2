"""Playing from raw observations with a model that learned from normalized ones."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_banana.agents.environment import record_of
from sb3_banana.agents.models import ModelSource, load_model
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.storage.env_record import STACK, EnvRecord
from sb3_banana.storage.layers import READABLE, layers_in


class RawAgent:
    """A model whose ``predict`` takes observations as they are before ``VecNormalize`` or ``NormalizeObservation``.

    As in SB3, a model's own ``predict`` takes them normalized. This one applies the model's statistics first.

    :param model: A model, a zip or a Zoo run folder. One that does not normalize plays as it is.
    :param trust: Whether a file may run code that is stored in it.
    """

    def __init__(self, model: ModelSource, trust: bool = False) -> None:
        self.model = load_model(model, trust=trust)
        if names := wrappers_left_out(record := record_of(self.model)):
            raise ValueError(f"The model also needs {', '.join(names)}. Play it in sb3_banana.make_env(model).")
        self._normalize = Normalizer(record.normalization)

    def predict(self, observation: Any, *args: Any, action_masks: Any = None, **kwargs: Any) -> Any:
        """Takes and returns what the model's ``predict`` does."""
        if isinstance(self.model, DoubleDQN):
            observation = self.model.as_seen(observation, action_masks)
        elif action_masks is not None:
            kwargs["action_masks"] = action_masks
        return self.model.predict(self._normalize(observation), *args, **kwargs)


def wrappers_left_out(record: EnvRecord) -> list[str]:
    """Those that may change observations or actions, but for an outermost normalizer and a stack of frames."""
    is_described = any(x.kind in ("reward", "other") for x in record.layers)  # a stock run has only its env_wrapper
    named = [] if is_described else layers_in(record.env_wrapper, "other", record.is_trusted)
    layers = [x for x in named + record.layers if x.kind in ("other", "vector") or x is record.normalizer]
    layers = [x for x in layers if x.numbers.get(("norm_obs",), True) and x.short_name != "TimeLimit"]
    if layers and layers[-1].kind != "task" and layers[-1].short_name in ("VecNormalize", "NormalizeObservation"):
        layers = layers[:-1] if layers[-1] is record.normalizer else layers
    return [layer.short_name for layer in layers if layer.name not in (STACK, READABLE)]


class Normalizer(nn.Module):
    """Does to arrays or tensors what an ``EnvRecord.normalization`` describes."""

    def __init__(self, normalization: dict[str, Any] | None) -> None:
        super().__init__()
        self.normalization = normalization or {"statistics": {}}

    def forward(self, observation: Any) -> Any:
        parts = dict(observation) if isinstance(observation, dict) else {"": observation}
        clip, epsilon = self.normalization.get("clip_obs", np.inf), self.normalization.get("epsilon", 0)
        for key, moments in self.normalization["statistics"].items():
            value, mean, deviation = parts[key], np.array(moments["mean"]), np.sqrt(np.add(moments["var"], epsilon))
            if isinstance(value, th.Tensor):
                value = value if value.is_floating_point() else value.float()
                parts[key] = ((value - value.new_tensor(mean)) / value.new_tensor(deviation)).float().clamp(-clip, clip)
            else:
                parts[key] = ((value - mean) / deviation).clip(-clip, clip).astype(np.float32)
        return parts.get("", parts)
