"""``gamma="auto"`` and ``weight_decay="auto"``: a few learners race, and their scores choose the settings.

No one value suits all tasks, and TD errors do not tell which does. So each entrant plays some episodes with no random
actions, its trials. The best one leads, and the others drop out one by one (successive halving).
"""

import math
from typing import Any

import numpy as np

# On a tie, the earlier one wins.
ENTRANTS = (
    {"gamma": 0.992, "weight_decay": 0.02},  # for distant goals, and values that have to be precise
    {"gamma": 0.96, "weight_decay": 0.5},  # for noisy tasks, whose luck a network would learn by heart
    {"gamma": 0.7, "weight_decay": 0.5},  # for tasks in which an action has no lasting effect
)
FIRST_DROP, LAST_DROP = 25_000, 70_000  # steps of the race
JUDGE_EVERY = 2000  # environment steps
FEWEST_TRIALS = 3
LEAD = 2  # standard errors by which an entrant has to be ahead of an earlier one

Trials = list[tuple[int, float]]  # the step of the race at which each one ended, and its score


def entrants_for(raced: list[str]) -> list[dict[str, float]]:
    """The different values of those settings that were left on ``"auto"``."""
    values = dict.fromkeys(tuple(entrant[name] for name in raced) for entrant in ENTRANTS)
    return [dict(zip(raced, each, strict=True)) for each in values]


def form(trials: Trials, step: int) -> tuple[float, float] | None:
    """The mean score in the latest third of the race, and its standard error. None if there are too few trials."""
    if len(trials) < FEWEST_TRIALS:
        return None
    n_recent = sum(ended > step * 2 / 3 for ended, _ in trials)
    scores = np.array([score for _, score in trials[-max(n_recent, FEWEST_TRIALS) :]])
    return scores.mean(), scores.std(ddof=1) / math.sqrt(len(scores))


def ranking(trials: dict[int, Trials], step: int, leader: int) -> list[int]:
    """The entrants, the best first. A later one passes an earlier one only by more than luck would explain.

    The ``leader`` has shown that already, so it stays ahead for as long as its mean is higher at all.
    """
    forms: dict[int, Any] = {entrant: form(each, step) for entrant, each in trials.items()}

    def beats(later: int, earlier: int) -> bool:
        if forms[later] is None or forms[earlier] is None:
            return False
        luck = 0 if later == leader else LEAD * math.hypot(forms[later][1], forms[earlier][1])
        return forms[later][0] - forms[earlier][0] > luck

    ranked: list[int] = []
    for entrant in sorted(trials):
        ranked.insert(next((i for i, other in enumerate(ranked) if beats(entrant, other)), len(ranked)), entrant)
    return ranked


def losers(ranked: list[int], step: int) -> list[int]:
    """Who drops out now. A short view pays sooner than a long one, so the first entrant stays until the last drop."""
    if step >= LAST_DROP:
        return ranked[1:]
    return [entrant for entrant in ranked if entrant != 0][1:] if step >= FIRST_DROP else []
