"""Stops a run at the first NaN or infinite value, before it has been stored or counted anywhere."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize


class NotFiniteError(ValueError):
    """A ``ValueError``, which Zoo's search takes for a trial to prune."""


def is_finite(values: Any) -> bool:
    if isinstance(values, dict):
        return all(map(is_finite, values.values()))
    return values is None or 0 not in np.isfinite(values).tobytes()  # several times as fast as all()


def check_loss(loss: float, step: int) -> float:
    if not math.isfinite(loss):
        raise NotFiniteError(
            f"The loss is not finite ({loss}) at step {step:,}, so training has stopped. Check the environment for "
            "huge values, or lower learning_rate, or set loss='huber' or max_grad_norm."
        )
    return loss


class StepCheck:
    """Checks what an environment returns. A ``VecNormalize`` has counted it by then, so that is undone.

    Make it before the environment's first reset or step, and call ``check`` after each one.
    """

    def __init__(self, normalizer: VecNormalize | None) -> None:
        self.normalizer = normalizer
        self.sound_statistics = [] if normalizer is None else _statistics(normalizer)

    def check(self, step: int, observations: Any, rewards: Any = None, ended: Sequence[dict] = ()) -> None:
        """:param ended: The infos of the episodes that have ended."""
        if self.normalizer is not None:  # it would clip an infinite value
            observations, rewards = self.normalizer.old_obs, None if rewards is None else self.normalizer.old_reward
        if not is_finite(observations):
            self._stop("an observation", step)
        for info in ended:
            if not is_finite(info.get("terminal_observation")):
                self._stop("an observation", step)
        if rewards is not None and not math.isfinite(sum(rewards.tolist())):
            self._stop("a reward", step)
        if self.normalizer is not None:
            self.sound_statistics = _statistics(self.normalizer)

    def _stop(self, what: str, step: int) -> None:
        for moments, fields in self.sound_statistics:
            vars(moments).update(fields)
        raise NotFiniteError(
            f"The environment returned {what} that is NaN or infinite at step {step:,}, so training has stopped before "
            "storing it. Mend the environment, or replace such values in a wrapper, and then continue the run."
        )


def _statistics(normalizer: VecNormalize) -> list[tuple[Any, dict[str, Any]]]:
    """Each running mean with its fields, which an update replaces and does not change."""
    of_observations = vars(normalizer).get("obs_rms", {})
    parts = of_observations.values() if isinstance(of_observations, dict) else [of_observations]
    return [(moments, dict(vars(moments))) for moments in (*parts, normalizer.ret_rms)]
