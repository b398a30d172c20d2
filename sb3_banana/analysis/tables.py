"""The comparison of settings, on each task and over all of them, as numbers and as tables."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from sb3_banana import checks
from sb3_banana.analysis import statistics
from sb3_banana.analysis.comparison import Groups, by_environment, differ_in_length, solving_episodes, summarize
from sb3_banana.analysis.curves import final_value
from sb3_banana.analysis.differences import hidden_differences
from sb3_banana.analysis.runs import Run
from sb3_banana.analysis.table_files import Record, Table, with_interval

ALL_TASKS = "All tasks"
MEASURES = {
    "saved": "saved agent",
    "training": "final score",
    "evaluation": "last evaluation",
    "values": "overestimate",
}
Scales = Mapping[str, tuple[float, float]]
_EXPLANATIONS = {
    "saved agent": "Saved agent: the mean score of the greedy episodes that a run's final model played.",
    "final score": "Final score: the mean of a run's last 100 training episodes, exploration included.",
    "last evaluation": "Last evaluation: the mean score of the episodes of a run's last evaluation.",
    "overestimate": "Overestimate: the predicted value minus the discounted return, at a run's last evaluation.",
    "cannot tell": "Cannot tell: the interval includes 0, so these seeds cannot tell the setting from the baseline.",
    "too few seeds": f"Too few seeds: it takes {statistics.MIN_SEEDS} of each setting to tell two apart on one task.",
}


def compare(groups: Groups, curves: Sequence[str] = ("training",), scales: Scales | None = None) -> list[Record]:
    """A record for each measure, environment and setting. An environment's first setting is its baseline.

    The first measure is the saved agent's score, if all runs have one. Several environments are pooled by that measure.

    :param scales: The poor and the good score of any of the environments, which count as 0 and 1 when they are pooled.
    """
    environments = by_environment(groups)
    kinds = ["saved"] * all(run.saved_score is not None for runs in groups.values() for run in runs) + list(curves)
    pooled_kind = next((kind for kind in kinds if kind != "values" and len(environments) > 1), None)
    for name, (poor, good) in (scales or {}).items():
        if pooled_kind is None:
            raise ValueError("A scale is for pooling the scores of several environments, which this table does not do.")
        checks.choice("The environment of a scale", name, environments)
        if not -np.inf < poor < good < np.inf:
            checks.refuse(f"The scale of {name}", (poor, good), "a poor score and then a higher, good one")
    records = []
    for kind in kinds:
        shares: dict[str, list[np.ndarray]] = {}  # of each setting, on each task
        for environment, settings in environments.items():
            finals = {label: [values] for label, runs in settings.items() if len(values := _finals(runs, kind))}
            runs = [run for label in finals for run in settings[label]]
            scale = _scale(runs, kind, (scales or {}).get(environment)) if kind == pooled_kind and runs else {}
            for label, (values,) in finals.items():
                estimates = _estimate("mean", values, np.mean) | _solving(settings[label])
                records.append(_record(environment, kind, label, finals) | estimates | scale)
                if scale:
                    shares.setdefault(label, []).append((values - scale["poor"]) / (scale["good"] - scale["poor"]))
        tasks = len({record["environment"] for record in records if "poor" in record})
        shares = {label: by_task for label, by_task in shares.items() if len(by_task) == tasks > 1}
        records += [_record(ALL_TASKS, kind, label, shares) for label in shares]
    return records


def _finals(runs: list[Run], kind: str) -> np.ndarray:
    return np.array([value for run in runs if (value := final_value(run, kind)) is not None])


def _scale(runs: list[Run], kind: str, given: tuple[float, float] | None) -> Record:
    """A task's poor and good score: the first of these pairs that is known, and in order. Empty if there is none."""
    scores, random = _finals(runs, kind), np.array([run.random_score for run in runs], float).mean()
    pairs = {
        "as given": given or (np.nan, np.nan),
        "random play, and the score that solves it": (random, np.array(runs[0].threshold, float)),
        "random play, and the best run": (random, scores.max()),
        "the worst and the best run": (scores.min(), scores.max()),
    }
    usable = ({"poor": float(x), "good": float(y), "scale": name} for name, (x, y) in pairs.items() if x < y)
    return next(usable, {})


def _record(environment: str, kind: str, label: str, samples: dict[str, list[np.ndarray]]) -> Record:
    """:param samples: For each setting, the baseline first, the scores of its seeds on each task."""
    baseline, own = next(iter(samples)), samples[label]
    iqm, interval = statistics.pooled_iqm(own), statistics.difference_interval(own, samples[baseline])
    if label == baseline or interval is None:
        verdict, interval = "baseline" if label == baseline else "too few seeds", None
    else:
        verdict = "higher" if interval[0] > 0 else "lower" if interval[1] < 0 else "cannot tell"
    difference = np.nan if label == baseline else iqm - statistics.pooled_iqm(samples[baseline])
    return (
        {"environment": environment, "measure": MEASURES[kind], "setting": label, "seeds": sum(map(len, own))}
        | _numbers("iqm", iqm, statistics.iqm_interval(own))
        | {"baseline": baseline}
        | _numbers("difference", difference, interval)
        | {"verdict": verdict}
    )


def _estimate(name: str, values: Any, statistic: Any) -> Record:
    interval = statistics.bootstrap_interval(values, statistic) if len(values) > 1 else None
    return _numbers(name, statistic(values), interval)


def _numbers(name: str, value: float, interval: tuple[float, float] | None) -> Record:
    numbers = zip((name, f"{name}_low", f"{name}_high"), (value, *(interval or (np.nan, np.nan))), strict=True)
    return {key: round(float(number), 10) if np.isfinite(number) else None for key, number in numbers}


def _solving(runs: list[Run]) -> Record:
    episodes, lengths = solving_episodes(runs), [len(run.scores) for run in runs]
    solved = None if runs[0].threshold is None else int(np.isfinite(episodes).sum())
    counts = {"episodes_min": min(lengths), "episodes_max": max(lengths), "solved": solved}
    return counts | _estimate("episodes_to_solve", episodes, np.median)


def summary_table(groups: Groups) -> Table:
    """What each setting achieved."""
    rows, settings = summarize(groups), [runs for x in by_environment(groups).values() for runs in x.values()]
    every = [run for runs in settings for run in runs]
    unscored = [run.path for run in every if run.saved_score is None]
    example = next(iter(unscored), None)
    notes = {
        _EXPLANATIONS["saved agent"]: not unscored,
        f"Saved agents are left out, since {example} has no stored score.": 0 < len(unscored) < len(every),
        _EXPLANATIONS["final score"]: True,
        "Solved: a mean of 100 training episodes reached the task's mark.": any(x["Solved"] != "-" for x in rows),
        "Scores that name no environment are taken for Banana's.": any(run.env_id is None for run in every),
        "Scores are means over seeds, and episodes medians, with 95% bootstrap intervals.": len(every) > len(settings),
        "With five seeds or fewer, such intervals are too narrow.": any(1 < len(runs) <= 5 for runs in settings),
        "The runs differ in length, so an unfinished one may count as unsolved.": any(map(differ_in_length, settings)),
    }
    return Table(rows, [note for note, applies in notes.items() if applies])


def comparison_tables(groups: Groups, records: list[Record]) -> list[Table]:
    """One for each measure, from the records of ``compare``."""
    tables: list[Table] = []
    for measure, part in groupby(records, lambda record: record["measure"]):
        shown = list(part)
        rows = [
            {"Environment": record["environment"], "Setting": record["setting"], "Runs": str(record["seeds"])}
            | {f"{measure.capitalize()}, IQM": with_interval(record, "iqm")}
            | {"Difference": with_interval(record, "difference"), "Verdict": record["verdict"]}
            for record in shown
        ]
        notes = [_EXPLANATIONS[measure]]
        if not tables:
            notes.append("IQM: the interquartile mean of the runs. Brackets are 95% bootstrap intervals.")
            notes += [text for word, text in _EXPLANATIONS.items() if any(x["verdict"] == word for x in records)]
            notes += hidden_differences(groups)
        tables.append(Table(rows, notes + _pooling_notes(shown)))
    return tables


def _pooling_notes(records: list[Record]) -> list[str]:
    scaled = [record for record in records if "poor" in record]
    pooled = {record["setting"] for record in records if record["environment"] == ALL_TASKS}
    scales = {x["environment"]: "{environment}, {poor:.4g} and {good:.4g} ({scale})".format(**x) for x in scaled}
    alike = sorted({record["environment"] for record in records} - {*scales, ALL_TASKS})
    lacking = sorted({record["setting"] for record in scaled} - pooled)
    sizes = {(record["setting"], record["seeds"]) for record in scaled if record["setting"] in pooled}
    notes = {
        f"{ALL_TASKS}: a task's poor score counts as 0 and its good one as 1: {'; '.join(scales.values())}.": pooled,
        "The tasks have different numbers of runs, and one with more counts for more.": len(sizes) > len(pooled),
        f"Not pooled, since all runs score alike and no scale was given: {', '.join(alike)}.": scaled and alike,
        f"Not pooled, since they lack runs on some task: {', '.join(lacking)}.": len(scales) > 1 and lacking,
    }
    return [note for note, applies in notes.items() if applies]
