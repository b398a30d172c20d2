"""Epsilon-greedy exploration, and how epsilon falls."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

SB3_EXPLORATION_FRACTION = 0.1


def explore(actions: np.ndarray, epsilon: float, random_action: Callable[[], int]) -> np.ndarray:
    """Replace each of the greedy ``actions`` by a random one, with probability ``epsilon``."""
    for index in range(actions.size):
        if np.random.random() < epsilon:
            actions.flat[index] = random_action()
    return actions


def is_training_step() -> bool:
    """Whether the caller is choosing an action for training, which SB3 does through ``predict`` too.

    A flag would not do: a subclass's own ``_sample_action`` would never set it.
    """
    return any(frame.f_code.co_name == "_sample_action" for frame, _ in traceback.walk_stack(inspect.currentframe()))


def linear_fraction(model: Any) -> float:
    return SB3_EXPLORATION_FRACTION if model.exploration_fraction is None else model.exploration_fraction


def linear_epsilon(model: Any) -> float:
    """SB3's linear schedule, but over the length of the first run: SB3 lets epsilon rise when a run is continued."""
    span = model._linear_horizon * linear_fraction(model)
    progress = min((model.num_timesteps - model._linear_start) / span, 1.0) if span else 1.0
    start, end = model.exploration_initial_eps, model.exploration_final_eps
    return end + (1.0 - progress) * (start - end)


def restart(model: Any, step: int) -> None:
    """Let epsilon fall from ``exploration_initial_eps`` again, from this environment step on."""
    model.exploration_rate = model._first_epsilon = model.exploration_initial_eps
    model._linear_start = step


def follow_new_start(model: Any) -> None:
    """Obey an ``exploration_initial_eps`` that the user has changed since the model last learned."""
    unchanged = model._first_epsilon, model._automatic.get("exploration_initial_eps")
    if model._first_epsilon is not None and model.exploration_initial_eps not in unchanged:
        restart(model, model.num_timesteps)
