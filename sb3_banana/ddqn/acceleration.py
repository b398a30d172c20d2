"""Chooses which parts of a model run on the fused path, and says so."""

import warnings
from typing import TYPE_CHECKING, Any

from sb3_banana.fused.allow_list import LOSS, Inspection
from sb3_banana.fused.definitions import Edited

if TYPE_CHECKING:
    from sb3_banana.fused.engine import Engine


def choose_path(model: Any) -> tuple["Engine | None", str]:
    """The model's engine, or None if all of it runs in torch, and the choice in words."""
    inspection = Inspection(model)
    path = inspection.summary()
    if path != model._path:
        model._log(f"Update path: {path}")
        for edit in {reason for reason in inspection.obstacles.values() if isinstance(reason, Edited)}:
            warnings.warn(f"{edit}. It runs as written, in torch, which is slower than the fused path.", stacklevel=1)
    if model._device_was_auto and model.device.type != "cpu" and prefers_cpu(model):
        model._device_was_auto = False  # so that this is said once
        warnings.warn(
            f"device='auto' has chosen {model.device}, but a small MLP learns faster on the CPU, where the fused path "
            f"runs. Pass device='cpu', or device='{model.device.type}' to keep this choice without the warning.",
            stacklevel=1,
        )
    if not inspection.fused_parts:
        return None, path
    from sb3_banana.fused.engine import Engine  # Numba takes a while to import

    return Engine(inspection), path


def prefers_cpu(model: Any) -> bool:
    """Whether the fused path would compute this model's loss, if the model were on the CPU."""
    return LOSS in Inspection(model, any_device=True).fused_parts
