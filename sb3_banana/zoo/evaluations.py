"""Recording predicted values and discounted returns during Zoo's evaluations."""

from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback

from sb3_banana.analysis.values import ValueRecorder
from sb3_banana.files import atomic_write


class RecordValues(BaseCallback):
    """Watches the episodes that ``evaluation`` plays, and then writes ``values.npz`` beside ``evaluations.npz``.

    Playing episodes of its own would take time, and would change those of later evaluations.
    """

    def __init__(self, evaluation: EvalCallback, path: Path) -> None:
        super().__init__()
        self.evaluation, self.path = evaluation, path
        self.rows: list[tuple[int, float, float]] = []

    def _init_callback(self) -> None:
        self.recorder = ValueRecorder(self.model)
        log_success = self.evaluation._log_success_callback  # the one function that sees each step of an evaluation

        def watch(locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
            log_success(locals_, globals_)
            self.recorder(locals_, globals_)

        self.evaluation._log_success_callback = watch  # type: ignore[method-assign]

    def _on_step(self) -> bool:
        estimate, self.recorder = self.recorder.estimate(), ValueRecorder(self.model)
        self.rows.append((self.num_timesteps, estimate.predicted_value, estimate.discounted_return))
        steps, values, returns = zip(*self.rows, strict=True)
        with atomic_write(self.path) as file:
            np.savez(file, timesteps=steps, predicted_value=values, discounted_return=returns)
        return True
