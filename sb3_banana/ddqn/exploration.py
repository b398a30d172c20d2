"""Epsilon-greedy exploration. ``Epsilon`` is the only code that changes epsilon."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import LinearSchedule

from sb3_banana.owners import Owner

SB3_FRACTION = 0.1
# Steps after which epsilon decays as if an episode had ended. The published agent ends its episodes there.
LONGEST_EPISODE = 1000
Draw = Callable[[np.ndarray | None], int]  # from the legal actions to a random one


class EpsilonSettings(NamedTuple):
    """The model's ``exploration_`` settings.

    With a ``decay``, epsilon falls per episode. Otherwise it falls linearly, over ``steps`` or a ``fraction`` of a run.
    """

    initial_eps: float = 1.0
    final_eps: float = 0.0
    decay: float | None = None
    fraction: float | None = None
    steps: int | None = None


class Epsilon(Owner):
    """The chance of a random action, ``value``, which the model shows as ``exploration_rate``."""

    SAVED_AS: ClassVar = {
        "value": "exploration_rate",
        "started_from": "_first_epsilon",
        "started_at": "_linear_start",
        "steps_since_decay": "_steps_since_decay",
        "users_schedule": "_users_schedule",
    }

    def __init__(self) -> None:
        self.settings = EpsilonSettings()
        self.users_schedule: Schedule | None = None  # one that was assigned to exploration_schedule, as SB3 allows
        self.value = 0.0
        self.started_from: float | None = None  # None until the model has learned
        self.started_at = 0  # a step of the model's life
        self.steps_since_decay: list[int] = []  # of each environment

    @property
    def schedule(self) -> Schedule:
        """The user's own, or else the linear one of SB3."""
        start, floor, _, fraction, _ = self.settings
        return self.users_schedule or LinearSchedule(start, floor, SB3_FRACTION if fraction is None else fraction)

    @schedule.setter
    def schedule(self, schedule: Schedule) -> None:
        self.users_schedule = schedule

    def restart(self, step: int) -> None:
        """Let epsilon fall from its start again, from this environment step on."""
        self.value = self.started_from = self.settings.initial_eps
        self.started_at, self.steps_since_decay = step, []

    def follow(self, settings: EpsilonSettings, step: int, may_restart: bool) -> None:
        """Take new settings. In a model that has learned, a new start makes epsilon fall from there."""
        self.settings = settings
        if may_restart and self.started_from not in (None, settings.initial_eps):
            self.restart(step)

    def begin_run(self, step: int, resets_steps: bool) -> None:
        """A fraction belongs to the run, as in SB3. A decay or a number of steps belongs to the model's life."""
        if step == 0 or (resets_steps and self.settings.decay is self.settings.steps is None):
            self.restart(step)
        self.started_from = self.settings.initial_eps
        self.value = max(self.value, self.settings.final_eps)  # the floor may be new

    def decay_per_episode(self, dones: list[bool]) -> None:
        """After each step of the environments: decay once for each of them whose episode has ended."""
        if len(self.steps_since_decay) != len(dones):
            self.steps_since_decay = [0] * len(dones)
        for env, done in enumerate(dones):
            self.steps_since_decay[env] += 1
            if done or self.steps_since_decay[env] == LONGEST_EPISODE:
                self.steps_since_decay[env] = 0
                if self.settings.decay is not None:
                    self.value = max(self.value * self.settings.decay, self.settings.final_eps)

    def follow_schedule(self, step: int, run_length: int, progress_remaining: float) -> None:
        """After each step: take the value of the user's schedule, or else of the linear one.

        :param run_length: That of the first run, in environment steps. SB3 lets epsilon rise when a run is continued.
        """
        start, floor, _, fraction, steps = self.settings
        if self.users_schedule is not None:
            self.value = self.users_schedule(progress_remaining)
        else:
            span = steps or run_length * (SB3_FRACTION if fraction is None else fraction)
            progress = min((step - self.started_at) / span, 1.0) if span else 1.0
            self.value = floor + (1.0 - progress) * (start - floor)


class RandomActions:
    """Draws the random actions of a model's own environments, and holds each for a random number of steps.

    A hold of n steps has odds of 1 / n**2 (Dabney et al. 2021). The rare long ones reach far where dithering cannot.
    They also waste steps where a goal takes many different actions, so only every other episode has holds.
    """

    def __init__(self) -> None:
        self.holds: dict[int, list[int]] = {}  # for an environment's index: the action, and the steps that are left
        self.dithering: set[int] = set()  # the environments whose present episode has no holds
        self.strayed: list[int] = []  # those whose latest action was exploration's choice

    def explore(
        self,
        actions: np.ndarray,
        epsilon: float | None,
        draw: Draw,
        legal: Any,
        longest: int = 1,
        own: Sequence[float] = (),
    ) -> np.ndarray:
        """Replace each of the greedy ``actions`` by a random one with probability ``epsilon``, or always for None.

        :param legal: The legal actions for each of them, or None if all are legal.
        :param longest: The longest hold, in steps.
        :param own: An epsilon for each environment, in place of the common one.
        """
        self.strayed = []
        for index in range(actions.size):
            mask = None if legal is None else legal.reshape(actions.size, -1)[index]
            action, left = self.holds.pop(index, (0, 0))
            if not (left and (mask is None or mask[action])):
                if epsilon is not None and np.random.random() >= (own[index] if own else epsilon):
                    continue
                action, left = (
                    draw(mask),
                    1 if longest == 1 or index in self.dithering else min(np.random.zipf(2), longest),
                )
            self.strayed.append(index)
            actions.flat[index] = action
            if left > 1:
                self.holds[index] = [action, left - 1]
        return actions

    def end_episodes(self, dones: list[bool]) -> None:
        self.holds = {index: hold for index, hold in self.holds.items() if not dones[index]}
        self.dithering ^= {index for index, done in enumerate(dones) if done}


def random_action(space: spaces.Discrete, weights: Sequence[float] | None, legal: np.ndarray | None) -> int:
    if weights is None and legal is None:
        return int(space.sample())
    odds = np.multiply(1.0 if weights is None else weights, 1 if legal is None else legal)
    odds = odds if odds.any() else np.where(np.any(legal), legal, 1.0)  # type: ignore[arg-type]
    return int(space.np_random.choice(space.n, p=odds / odds.sum()))
