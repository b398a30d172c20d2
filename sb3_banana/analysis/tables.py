"""The comparison of settings as numbers, and as a CSV or JSON file."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_banana.analysis.comparison import Groups, by_environment, solving_episodes
from sb3_banana.analysis.curves import final_value
from sb3_banana.analysis.runs import Run
from sb3_banana.analysis.statistics import bootstrap_interval, difference_interval, interquartile_mean
from sb3_banana.files import atomic_write

TABLE_SUFFIXES = (".csv", ".json")
MEASURES = {"training": "final score", "evaluation": "last evaluation", "values": "overestimate"}
Record = dict[str, Any]


def compare(groups: Groups, curves: Sequence[str] = ("training",)) -> list[Record]:
    """A record for each environment, kind of curve and setting. An environment's first setting is its baseline."""
    records = []
    for environment, settings in by_environment(groups).items():
        for kind in curves:
            finals = {
                label: [value for run in runs if (value := final_value(run, kind)) is not None]
                for label, runs in settings.items()
            }
            labels = [label for label in finals if finals[label]]
            for label in labels:
                records.append(
                    {"environment": environment, "measure": MEASURES[kind], "setting": label}
                    | {"seeds": len(finals[label])}
                    | _estimate("mean", finals[label], np.mean)
                    | _estimate("iqm", finals[label], interquartile_mean)
                    | {"baseline": labels[0]}
                    | _difference(finals[label], None if label == labels[0] else finals[labels[0]])
                    | _solving(settings[label])
                )
    return records


def _estimate(name: str, values: Any, statistic: Any) -> Record:
    interval = bootstrap_interval(values, statistic) if len(values) > 1 else None
    return _with_interval(name, statistic(values), interval)


def _with_interval(name: str, value: float, interval: tuple[float, float] | None) -> Record:
    numbers = zip((name, f"{name}_low", f"{name}_high"), (value, *(interval or (np.nan, np.nan))), strict=True)
    return {key: round(float(number), 10) if np.isfinite(number) else None for key, number in numbers}


def _difference(values: list[float], baseline: list[float] | None) -> Record:
    if baseline is None:
        return _with_interval("difference", np.nan, None) | {"verdict": "baseline"}
    interval = difference_interval(values, baseline)
    if interval is None:
        verdict = "too few seeds"
    else:
        verdict = "higher" if interval[0] > 0 else "lower" if interval[1] < 0 else "cannot tell"
    difference = interquartile_mean(values) - interquartile_mean(baseline)
    return _with_interval("difference", difference, interval) | {"verdict": verdict}


def _solving(runs: list[Run]) -> Record:
    episodes, lengths = solving_episodes(runs), [len(run.scores) for run in runs]
    solved = None if runs[0].threshold is None else int(np.isfinite(episodes).sum())
    counts = {"episodes_min": min(lengths), "episodes_max": max(lengths), "solved": solved}
    return counts | _estimate("episodes_to_solve", episodes, np.median)


def write_table(records: list[Record], path: Path) -> None:
    """As JSON or CSV, by the name's ending."""
    if path.suffix.lower() == ".json":
        text = json.dumps(records, indent=2) + "\n"
    else:
        text = pd.DataFrame(records, dtype=object).map(_no_formula).to_csv(index=False, lineterminator="\r\n")
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))


def _no_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. An apostrophe in front keeps it text."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
