"""Checks a model's settings, gives them their proper types, and chooses those that were left on ``"auto"``."""

import warnings
from typing import Any, get_args

from sb3_banana.checks import choice, number, number_lists, refuse, switch, weights, whole_number
from sb3_banana.ddqn.targets import Loss, TargetRule

DEFAULT_TAU = 0.001
DEFAULT_DECAY = 0.995
LONGEST_TARGET_LAG = 20_000  # environment steps; the defaults lag by 4,000
MAY_BE_AUTO = ("tau", "exploration_decay", "exploration_initial_eps", "exploration_final_eps")
LOWEST = {"buffer_size": 1, "batch_size": 1, "n_steps": 1, "learning_starts": 0, "gradient_steps": -1}
CHOICES = {"target_rule": get_args(TargetRule), "loss": get_args(Loss), "predict_with": ("online", "target")}
SWITCHES = ("optimize_memory_usage", "detach_target", "stop_when_solved", "fused")


def check_settings(model: Any) -> None:
    for name, low in LOWEST.items():
        setattr(model, name, whole_number(name, getattr(model, name), low))
    for name, options in CHOICES.items():
        choice(name, getattr(model, name), options)
    for name in SWITCHES:
        setattr(model, name, switch(name, getattr(model, name)))
    if isinstance(model.mirror, list | tuple):
        model.mirror = number_lists("mirror", model.mirror, ("order", "signs", "actions"))
    else:
        model.mirror = switch("mirror", model.mirror)
    model.gamma = number("gamma", model.gamma, 0, 1)
    model.gap_penalty = number("gap_penalty", model.gap_penalty, 0, 1)
    if model.gap_penalty == 1:  # the Q-values of all actions but the best would fall without end
        refuse("gap_penalty", model.gap_penalty, "below 1")
    # Zero is allowed: Zoo's enjoy loads every model with it.
    number("learning_rate", model.learning_rate(1.0) if callable(model.learning_rate) else model.learning_rate, 0)
    if model.max_grad_norm is not None:
        model.max_grad_norm = number("max_grad_norm (None for no clipping)", model.max_grad_norm, 0, above=True)
    given = model.train_freq
    count, unit = given if isinstance(given, tuple | list) and len(given) == 2 else (given, "step")
    model.train_freq = (whole_number("train_freq", count, 1), unit)  # SB3 checks the unit
    _check_target_update(model)
    _check_exploration(model)


def _check_target_update(model: Any) -> None:
    if model.tau == "auto":
        model.tau = DEFAULT_TAU if model.target_update_interval is None else 1.0
    tau = model.tau = number("tau", model.tau, 0, 1, above=True)
    if model.target_update_interval is not None:
        interval = whole_number("target_update_interval", model.target_update_interval, 1)
        model.target_update_interval = interval
        if tau < 1 and interval / tau > LONGEST_TARGET_LAG:  # easily done with -params, on top of an entry's own tau
            warnings.warn(
                f"With target_update_interval={interval} and tau={tau}, the target network lags the online one by "
                f"about {interval / tau:,.0f} steps, so learning will be very slow. For a full copy, set tau to 1.",
                stacklevel=1,
            )


def _check_exploration(model: Any) -> None:
    start = model.exploration_initial_eps = number("exploration_initial_eps", model.exploration_initial_eps, 0, 1)
    floor = model.exploration_final_eps = number("exploration_final_eps", model.exploration_final_eps, 0, 1)
    if model.exploration_fraction is not None:
        model.exploration_fraction = number("exploration_fraction", model.exploration_fraction, 0)
    if model.exploration_weights is not None:
        model.exploration_weights = weights("exploration_weights", model.exploration_weights, int(model.action_space.n))
    if model.exploration_decay == "auto":
        model.exploration_decay = DEFAULT_DECAY if model.exploration_fraction is None else None
    if model.exploration_decay is None:
        return
    model.exploration_decay = number("exploration_decay", model.exploration_decay, 0, 1, above=True)
    if model.exploration_fraction is not None:
        raise ValueError(
            f"exploration_fraction={model.exploration_fraction} asks for a linear schedule, and "
            f"exploration_decay={model.exploration_decay} for a decay per episode. Set one of them to None."
        )
    if floor > start and not (model.num_timesteps or model.imported):  # a trained model goes on from its new floor
        refuse("exploration_final_eps", floor, f"at most exploration_initial_eps ({start})")
