"""Checks a model's settings, gives them their proper types, and chooses those that were left on ``"auto"``.

Settings are plain attributes of the model. They come from the constructor, from ``load`` and from assignments, even in
mid-run, and all of them pass through here.
"""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter, is_not
from typing import Any, ClassVar, NamedTuple, get_args

from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_banana.checks import choice, number, number_lists, refuse, switch, weights, whole_number
from sb3_banana.ddqn.targets import Loss, TargetRule
from sb3_banana.owners import Owner
from sb3_banana.spaces.observations import MaskSource

Settings = dict[str, Any]
Check = Callable[[str, Any], Any]  # from a setting's name and value to the value in its proper type

DEFAULT_TAU = 0.001
DEFAULT_DECAY = 0.995
LONGEST_TARGET_LAG = 20_000  # environment steps; the defaults lag by 4,000


class SettingsWatch(Owner):
    """Notices when a setting has been assigned, and remembers what ``"auto"`` has chosen."""

    SAVED_AS: ClassVar = {"automatic": "_automatic"}

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self.read = attrgetter(*self.names)
        self.checked: Settings = {}
        self.automatic: Settings = {}

    def has_news(self, values: tuple) -> bool:
        return not self.checked or any(map(is_not, values, self.checked.values()))

    def check(self, values: tuple, check: Callable[[Settings], Settings]) -> Settings:
        """Check all settings, and return those that differ from last time."""
        given = dict(zip(self.names, values, strict=True))
        # What "auto" chose may no longer suit: tau, say, when target_update_interval is new.
        given |= {name: "auto" for name in self.automatic if self.checked and given[name] is self.checked[name]}
        earlier, self.checked = self.checked, check(given)
        self.automatic = {name: self.checked[name] for name, value in given.items() if is_auto(value)}
        return {name: value for name, value in self.checked.items() if name not in earlier or value != earlier[name]}


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value in ("auto", "adaptive")  # saved files have the second


def or_auto(check: Check) -> Check:
    return lambda name, value: value if is_auto(value) else check(name, value)


def or_none(check: Check) -> Check:
    return lambda name, value: None if value is None else check(f"{name} (or None)", value)


def _learning_rate(name: str, value: Any) -> Any:
    number(name, value(1.0) if callable(value) else value, 0)  # Zoo's enjoy loads every model with 0
    return value


def _train_freq(name: str, value: Any) -> TrainFreq:
    count, unit = value if isinstance(value, tuple | list) and len(value) == 2 else (value, "step")
    unit = choice(f"The unit of {name}", getattr(unit, "value", unit), ("step", "episode"))
    return TrainFreq(whole_number(name, count, 1), TrainFrequencyUnit(unit))


def _mirror(name: str, value: Any) -> Any:
    is_given = isinstance(value, list | tuple)
    return number_lists(name, value, ("order", "signs", "actions")) if is_given else switch(name, value)


count = partial(whole_number, low=1)
share = partial(number, low=0, high=1)
positive_share = partial(share, above=True)
mask_source = or_none(partial(choice, options=get_args(MaskSource)))

CHECKS: dict[str, Check] = {
    "learning_rate": _learning_rate,
    "buffer_size": count,
    "learning_starts": partial(whole_number, low=0),
    "batch_size": count,
    "tau": or_auto(positive_share),
    "gamma": lambda name, value: share(f"{name} (or 'auto')", value),
    "train_freq": _train_freq,
    "gradient_steps": partial(whole_number, low=-1),
    "optimize_memory_usage": switch,
    "n_steps": count,
    "target_update_interval": or_none(count),
    "exploration_fraction": or_none(partial(number, low=0)),
    "exploration_initial_eps": share,
    "exploration_final_eps": share,
    "max_grad_norm": or_none(partial(number, low=0, above=True)),
    "target_rule": partial(choice, options=get_args(TargetRule)),
    "detach_target": switch,
    "loss": partial(choice, options=get_args(Loss)),
    "gap_penalty": share,
    "exploration_decay": or_auto(or_none(positive_share)),
    "exploration_weights": lambda _, value: value,  # checked below, with the number of actions
    "stop_when_solved": switch,
    "mirror": _mirror,
    "fused": switch,
    "predict_with": partial(choice, options=("auto", "online", "target")),
    "exploration_hold": count,
    "weight_decay": lambda name, value: number(f"{name} (or 'auto')", value, 0),
    "cut_returns": switch,
    "replay_ratio": or_none(partial(number, low=0, high=1e6, above=True)),
    "learning_rate_halved_at": or_none(count),
    "exploration_steps": or_none(count),
    "novelty": switch,
    "scaling": switch,
    "planes": switch,
    "mask_source": mask_source,
    "memory": switch,
}


RACED = ("gamma", "weight_decay")  # on "auto", these get their values from recipe/race.py
# What SB3's constructor needs to be told.
OF_SB3 = ["replay_buffer_class", "replay_buffer_kwargs", "stats_window_size", "tensorboard_log", "policy_kwargs"]
OF_SB3 += ["verbose", "seed", "device"]


class Rules(NamedTuple):
    """An algorithm's settings.

    :param check_more: Checks those that it adds to the ones in ``CHECKS``.
    :param shaping: Names those that its networks are built for, and which cannot change afterward.
    :param of_siblings: Those that differ for the rivals in a race, and for the scout.
    """

    names: tuple[str, ...]
    check_more: Callable[[Settings], Settings]
    shaping: Callable[[Settings], list[str]]
    of_siblings: Settings


RULES = Rules((*CHECKS,), lambda given: given, lambda _: ["scaling", "planes", "mask_source", "memory"], {})


def checked(given: Settings, n_actions: int, is_trained: bool) -> Settings:
    """``given``, with each setting of ``DoubleDQN`` checked by itself and against the others."""
    settings = given | {name: check(name, given[name]) for name, check in CHECKS.items()}
    if settings["gap_penalty"] == 1:  # the Q-values of all actions but the best would fall without end
        refuse("gap_penalty", given["gap_penalty"], "below 1")
    if settings["exploration_weights"] is not None:
        settings["exploration_weights"] = weights("exploration_weights", given["exploration_weights"], n_actions)
    settings["tau"] = _tau(settings["tau"], settings["target_update_interval"])
    settings["exploration_decay"] = _decay(settings)
    if settings["replay_ratio"] is not None and settings["gradient_steps"] != 1:
        raise ValueError(
            f"gradient_steps={settings['gradient_steps']} and replay_ratio={settings['replay_ratio']} both say how "
            "many updates to make. Set replay_ratio=None, or leave gradient_steps out."
        )
    start, floor = settings["exploration_initial_eps"], settings["exploration_final_eps"]
    if settings["exploration_decay"] is not None and floor > start and not is_trained:  # else it goes on from the floor
        refuse("exploration_final_eps", floor, f"at most exploration_initial_eps ({start})")
    return settings


def _tau(tau: Any, interval: int | None) -> float:
    if is_auto(tau):
        return DEFAULT_TAU if interval is None else 1.0
    if interval is not None and tau < 1 and interval / tau > LONGEST_TARGET_LAG:  # as with -params on an entry's tau
        warnings.warn(
            f"With target_update_interval={interval} and tau={tau}, the target network lags the online one by "
            f"about {interval / tau:,.0f} steps, so learning will be very slow. For a full copy, set tau to 1.",
            stacklevel=1,
        )
    return tau


def _decay(settings: Settings) -> float | None:
    ways = ("exploration_fraction", "exploration_steps", "exploration_decay")
    given = [f"{name}={settings[name]}" for name in ways if settings[name] is not None and not is_auto(settings[name])]
    if len(given) > 1:
        raise ValueError(f"{given[0]} and {given[1]} each say how epsilon falls. Set one of them to None.")
    if is_auto(settings["exploration_decay"]):
        return None if given else DEFAULT_DECAY
    return settings["exploration_decay"]
