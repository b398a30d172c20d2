"""``sb3_banana.plot``: the ``plot`` command for Python, which also takes scores that are in memory."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sb3_banana.analysis.comparison import Groups, Source, group_runs
from sb3_banana.analysis.curves import CURVES
from sb3_banana.analysis.figure import FIGURE_SUFFIXES, plot_runs
from sb3_banana.analysis.runs import Run
from sb3_banana.analysis.scores import as_scores
from sb3_banana.analysis.table_files import TABLE_SUFFIXES, Table, write_table
from sb3_banana.analysis.tables import ALL_TASKS, Scales, compare, comparison_tables
from sb3_banana.checks import choice
from sb3_banana.files import atomic_write

Output = str | Path | None


def plot(
    *runs: Any,
    output: str | Path | None = None,
    curves: str | Sequence[str] = "training",
    x: str | None = None,
    title: str | None = None,
    table: str | Path | None = None,
    env_id: str | None = None,
    scales: Scales | None = None,
) -> Figure:
    """Draw learning curves, and compare settings. A notebook shows the figure that is returned.

    ``plot(model)`` or ``plot(scores)`` draws one run, and ``plot({"Mine": model, "Zoo": "logs/ddqn"})`` compares two.

    :param runs: Each is a trained model, a list or array with a score for each episode, the path of a file of scores,
        of a Zoo run or of a folder of runs, a list of these (the seeds of one setting), or a dict of any by label.
    :param output: A .png, .svg or .pdf file to write.
    :param curves: ``"training"``, ``"evaluation"`` or ``"values"``, or a list of them for a row of panels each.
    :param x: ``"episodes"``, ``"steps"`` or ``"time"``. By default episodes for training curves alone, else steps.
    :param table: A .csv, .json, .md or .tex file to write the comparison to.
    :param env_id: The environment of plain scores. By default that of the other runs, or Banana-v0.
    :param scales: Poor and good scores for pooling several tasks, such as ``{"CartPole-v1": (22, 500)}``.
    """
    if not runs:
        raise ValueError("Give plot a list of scores, or the path of a run.")
    for name, path, suffixes in (("output", output, FIGURE_SUFFIXES), ("table", table, TABLE_SUFFIXES)):
        if path is not None:
            choice(f"The ending of {name}", Path(path).suffix.lower(), suffixes)
    sources: list[Source] = []
    for number, given in enumerate(runs, 1):
        if isinstance(given, Mapping):
            sources += [(str(label), seed) for label, part in given.items() for seed in _seeds(part, str(label))]
        else:
            label = "Scores" if len(runs) == 1 else f"Scores {number}"
            sources += [(label, seed) if isinstance(seed, Run) else seed for seed in _seeds(given, label)]
    kinds = [curves] if isinstance(curves, str) else list(curves)
    return draw_and_write(group_runs(sources, env_id), kinds, x, title, output, table, scales)[0]


def draw_and_write(
    groups: Groups,
    kinds: list[str],
    x: str | None,
    title: str | None,
    output: Output,
    table: Output,
    scales: Scales | None,
) -> tuple[Figure, list[Table]]:
    """The figure and the comparison. They are written to ``output`` and ``table``, where those are given."""
    if table is not None and Path(table).resolve() in {run.path.resolve() for runs in groups.values() for run in runs}:
        raise ValueError(f"{table} holds scores that are being plotted. Give the table another name.")
    records = compare(groups, [choice("curves", kind, CURVES) for kind in kinds], scales)
    pooled = [record for record in records if record["environment"] == ALL_TASKS]
    figure, tables = plot_runs(groups, title, curves=kinds, x=x, pooled=pooled), comparison_tables(groups, records)
    if output is not None:
        with atomic_write(output) as file:
            figure.savefig(file, format=Path(output).suffix[1:].lower(), bbox_inches="tight")
    if table is not None:
        write_table(Path(table), records, tables)
    return figure, tables


def _seeds(given: Any, label: str) -> list[Any]:
    """Paths and runs, from one source or a list of them."""
    if isinstance(given, str | PathLike | Run):
        return [given]
    if hasattr(given, "learn"):
        if not (episodes := getattr(given, "episode_scores", None)):
            raise ValueError("This model has no scores to plot. Ours keep those of the episodes that learn() finishes.")
        steps, scores = np.transpose(episodes)
        return [Run(Path(label), scores, np.diff(steps, prepend=0).astype(int), given.env_record.env_id or "Your task")]
    try:
        if np.iterable(given) and not isinstance(given, pd.DataFrame | Mapping):
            given = list(given)
            if given and _is_seed(given[0], len(given)):
                return [seed for part in given for seed in _seeds(part, label)]
        return [Run(Path(label), as_scores(given), lengths=np.empty(0, int))]
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from error


def _is_seed(first: Any, count: int) -> bool:
    """A few long lists are seeds, but many short ones are the rows of a table, such as (episode, score)."""
    return (
        isinstance(first, str | PathLike | Run)
        or hasattr(first, "learn")
        or (np.ndim(first) > 0 and len(first) > count)
    )
