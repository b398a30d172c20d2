"""Recording predicted values and discounted returns during Zoo's evaluations."""

from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback

from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.analysis.values import ValueRecorder, has_q_values
from sb3_banana.files import atomic_write


def record_values(callbacks: list[BaseCallback]) -> None:
    """Have Zoo's evaluation, if it is among ``callbacks``, write ``values.npz`` beside ``evaluations.npz``."""
    for evaluation in callbacks:
        if isinstance(evaluation, EvalCallback) and evaluation.log_path is not None and evaluation.callback is None:
            evaluation.callback = _RecordValues(evaluation, RunFolder(Path(evaluation.log_path).parent).values)


class _RecordValues(BaseCallback):
    """Watches the episodes that ``evaluation`` plays, and is called by it when they are over.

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

        if has_q_values(self.model):
            self.evaluation._log_success_callback = watch  # type: ignore[method-assign]

    def _on_step(self) -> bool:
        if has_q_values(self.model):
            estimate, self.recorder = self.recorder.estimate(), ValueRecorder(self.model)
            self.rows.append((self.num_timesteps, estimate.predicted_value, estimate.discounted_return))
            steps, values, returns = zip(*self.rows, strict=True)
            with atomic_write(self.path) as file:
                np.savez(file, timesteps=steps, predicted_value=values, discounted_return=returns)
        return True
