"""Sorting runs into settings, and summing up each setting over its seeds."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sb3_banana.analysis.runs import Run, find_runs, read_run
from sb3_banana.analysis.statistics import bootstrap_interval

Groups = dict[str, list[Run]]
_MAX_LABEL = 60


def group_runs(sources: Iterable[str | Path]) -> Groups:
    """Read runs, and put together those that differ only in their seed.

    :param sources: Run folders, monitor files or folders of runs. The runs of one such folder are not mixed with
        others. ``"LABEL=PATH"`` puts all that is under PATH in the group of that name.
    :return: The runs of each setting, by a label that tells it from the others.
    """
    groups: dict[tuple[str, str, str], list[Run]] = defaultdict(list)
    seen = set()
    for source in sources:
        label, path = _split_label(source)
        found = find_runs(path)
        for run_path in found:
            if (label, run_path.resolve()) in seen:
                continue
            seen.add((label, run_path.resolve()))
            run = read_run(run_path)
            if len(run.scores) == 0:
                warnings.warn(f"{run_path} has no finished episode yet, and is left out.", stacklevel=2)
            elif label:
                groups[label, "", ""].append(run)
            else:
                setting = json.dumps([run.algo, run.env_id, run.settings], sort_keys=True, default=str)
                groups["", str(path) if len(found) > 1 else "", setting].append(run)
    if not groups:
        raise ValueError("None of these runs has a finished episode yet.")
    examples = [runs[0] for runs in groups.values()]
    labels = [label or _describe(runs[0], examples) for (label, _, _), runs in groups.items()]
    named = {}
    for label, (_, folder, _), runs in zip(labels, groups, groups.values(), strict=True):
        if labels.count(label) > 1:
            same_folder = sum(other == label and key[1] == folder for other, key in zip(labels, groups, strict=True))
            label = f"{label} ({folder if folder and same_folder == 1 else runs[0].path})"
        named[label] = runs
        if repeated := [seed for seed, n in Counter(run.seed for run in runs).items() if n > 1 and seed is not None]:
            warnings.warn(f"{label} has seed {repeated[0]} more than once, which narrows its intervals.", stacklevel=2)
    return named


def _split_label(source: str | Path) -> tuple[str, Path]:
    if isinstance(source, str) and "=" in source and not Path(source).exists():
        for index in (i for i, letter in enumerate(source) if letter == "="):  # both halves may hold a "="
            if source[index + 1 :] and Path(source[index + 1 :]).exists():
                return source[:index], Path(source[index + 1 :])
    return "", Path(source)


def _describe(run: Run, all_runs: list[Run]) -> str:
    """The algorithm, and whatever differs from other runs of it, as long as that is short."""
    label = run.algo or "runs"
    if any(other.env_id != run.env_id for other in all_runs):
        label += f" on {run.env_id}"
    rivals = [other for other in all_runs if (other.algo, other.env_id) == (run.algo, run.env_id)]
    differences = [
        f"{name}={value}" for name, value in run.settings.items() if any(r.settings.get(name) != value for r in rivals)
    ]
    detailed = ", ".join([label, *differences])
    return detailed if len(detailed) <= _MAX_LABEL else label


def solving_episodes(runs: list[Run]) -> np.ndarray:
    """A run that has not solved the task counts as infinitely late: leaving it out would flatter its setting."""
    return np.array([run.solved_episode or np.inf for run in runs], dtype=float)


def summarize(groups: Groups) -> list[dict[str, str]]:
    """A table row for each setting. Intervals are 95% bootstrap intervals over its seeds."""
    rows = []
    for label, runs in groups.items():
        lengths = sorted({len(run.scores) for run in runs})
        episodes, finals = solving_episodes(runs), [run.final_score for run in runs]
        to_solve, final = _episode_text(float(np.median(episodes))), f"{np.mean(finals):.2f}"
        if len(runs) > 1:
            final += " ({:.2f} to {:.2f})".format(*bootstrap_interval(finals))
            if np.isfinite(np.median(episodes)):
                to_solve += " ({} to {})".format(*map(_episode_text, bootstrap_interval(episodes, np.median)))
        has_goal = runs[0].threshold is not None
        rows.append(
            {
                "Setting": label,
                "Seeds": str(len(runs)),
                "Episodes": str(lengths[0]) if len(lengths) == 1 else f"{lengths[0]} to {lengths[-1]}",
                "Solved": f"{np.isfinite(episodes).sum()} of {len(runs)}" if has_goal else "-",
                "Episodes to solve": to_solve if has_goal else "-",
                "Final score": final,
            }
        )
    return rows


def _episode_text(episode: float) -> str:
    return f"{episode:.10g}" if np.isfinite(episode) else "unsolved"
