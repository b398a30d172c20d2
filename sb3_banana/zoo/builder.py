"""Making the model of a Zoo run: with the user's own class, and on the CPU where that is faster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from stable_baselines3.common.utils import get_device

from sb3_banana.checks import refuse
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.acceleration import prefers_cpu
from sb3_banana.ddqn.saving import import_class


@dataclass(frozen=True)
class ModelBuilder:
    """Stands in for ``base`` in Zoo's table of algorithms while Zoo makes or loads a model."""

    base: type[DoubleDQN]

    def __call__(self, algorithm_class: str | None = None, **settings: Any) -> DoubleDQN:
        model = _on_best_device(resolve_class(algorithm_class, self.base), **settings)
        model.algorithm_class = algorithm_class
        return model

    def load(self, path: str, **settings: Any) -> DoubleDQN:
        return _on_best_device(partial(self.base.load, path), **settings)  # `load` knows algorithm_class


def resolve_class(name: str | None, base: type[DoubleDQN]) -> type[DoubleDQN]:
    """The class that the setting ``algorithm_class`` names, or ``base`` without one."""
    if name is None:
        return base
    if not isinstance(name, str) or "." not in name:
        refuse("algorithm_class", name, "a module and a class in it, such as my_variant.MyDQN for my_variant.py")
    found = import_class(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        refuse("algorithm_class", name, f"a subclass of {base.__name__}, which --algo has chosen")
    return found


def _on_best_device(make: Callable[..., DoubleDQN], device: Any, **settings: Any) -> DoubleDQN:
    gpu = get_device(device) if device == "auto" and get_device(device).type != "cpu" else None
    model = make(device="cpu" if gpu else device, **settings)
    if gpu and not prefers_cpu(model):
        del model  # so that two replay buffers never exist at once
        model = make(device=gpu, **settings)
    elif gpu and model.verbose > 0:
        print(f"Staying on the CPU, where this network has the fused update path. For the GPU, pass --device {gpu}.")
    return model
