"""Sorting runs into settings, and summing up each setting over its seeds."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sb3_banana.analysis.runs import Run, find_runs, read_run
from sb3_banana.analysis.statistics import bootstrap_interval

Groups = dict[str, list[Run]]
Source = str | Path | tuple[str, str | Path | Run]
_MAX_LABEL = 60


def group_runs(sources: Iterable[Source], env_id: str | None = None) -> Groups:
    """Read runs, and put together those that differ only in their seed.

    :param sources: Run folders, monitor files, files of scores or folders of runs. The runs of one such folder are not
        mixed with others. ``"LABEL=PATH"`` or ``(label, path)`` puts all that is under the path in the group of that
        name, and ``"FILE:NAME"`` chooses the column that holds the scores.
    :param env_id: The environment of the runs that name none. By default that of the others, if they have just one.
    :return: The runs of each setting, by a label that tells it from the others.
    """
    found = list(_read_sources(sources))
    if not found:
        raise ValueError("None of these runs has a finished episode yet.")
    named = {(run.env_id, run.has_own_task) for *_, run in found if run.env_id}
    if env_id is not None and all(run.env_id for *_, run in found):
        raise ValueError(f"The environment {env_id} is for plain scores, but all these runs name their own.")
    env_id, has_own_task = named.pop() if env_id is None and len(named) == 1 else (env_id, False)
    groups: dict[tuple[str, str, str], list[Run]] = defaultdict(list)
    for label, folder, run in found:
        run = run if run.env_id else replace(run, env_id=env_id, has_own_task=has_own_task)
        setting = json.dumps([run.algo, run.environment, run.settings], sort_keys=True, default=str)
        groups[label, folder, "" if label else setting].append(run)
    return {label: _without_repeats(runs) for label, runs in _with_labels(groups).items()}


def _without_repeats(runs: list[Run]) -> list[Run]:
    """A seed that was run again gives the same scores. Counting it twice would narrow the setting's intervals."""
    kept: list[Run] = []
    for run in sorted(runs, key=lambda run: -len(run.scores)):
        twins = (other for other in kept if (other.seed, other.environment) == (run.seed, run.environment))
        same = [other.path for other in twins if np.array_equal(other.scores[: len(run.scores)], run.scores)]
        if run.seed is not None and same:
            warnings.warn(f"{run.path} repeats {same[0]}, seed and scores alike, and is left out.", stacklevel=3)
        else:
            kept.append(run)
    return [run for run in runs if any(run is other for other in kept)]


def _read_sources(sources: Iterable[Source]) -> Iterator[tuple[str, str, Run]]:
    """Each run with episodes, once, after its label and the folder or file that keeps it apart from others."""
    seen = set()
    for source in sources:
        label, given = source if isinstance(source, tuple) else _split_label(source)
        if isinstance(given, Run):
            yield label, "", given
            continue
        path, column = _split_column(given)
        paths = find_runs(path)
        for run_path in paths:
            if (key := (label, run_path.resolve(), column)) in seen:
                continue
            seen.add(key)
            run = read_run(run_path, column)
            if len(run.scores) == 0:
                warnings.warn(f"{run_path} has no finished episode yet, and is left out.", stacklevel=3)
            elif label:
                yield label, "", run
            elif len(run.lengths) == 0:  # nothing tells whether two lists of scores are seeds of one setting
                yield column or path.stem, str(given), run
            else:
                yield "", str(path) if len(paths) > 1 else "", run


def _split_label(source: str | Path) -> tuple[str, str | Path]:
    if isinstance(source, str) and "=" in source and not _split_column(source)[0].exists():
        for index in (i for i, letter in enumerate(source) if letter == "="):  # both halves may hold a "="
            if source[index + 1 :] and _split_column(source[index + 1 :])[0].exists():
                return source[:index], source[index + 1 :]
    return "", source


def _split_column(source: str | Path) -> tuple[Path, str | None]:
    file, _, column = str(source).rpartition(":")
    return (Path(file), column) if Path(file).is_file() and not Path(source).exists() else (Path(source), None)


def _with_labels(groups: dict[tuple[str, str, str], list[Run]]) -> Groups:
    examples = [runs[0] for runs in groups.values()]
    labels = [label or _describe(runs[0], examples) for (label, _, _), runs in groups.items()]
    labelled = {}
    for label, (_, folder, _), runs in zip(labels, groups, groups.values(), strict=True):
        if labels.count(label) > 1:
            same_folder = sum(other == label and key[1] == folder for other, key in zip(labels, groups, strict=True))
            label = f"{label} ({folder if folder and same_folder == 1 else runs[0].path})"
        labelled[label] = runs
    return labelled


def _describe(run: Run, all_runs: list[Run]) -> str:
    """The algorithm, and whatever differs from other runs of it, as long as that is short."""
    label = _algorithm(run)
    if any(other.environment != run.environment for other in all_runs):
        label += f" on {run.environment}"
    rivals = [
        other for other in all_runs if (_algorithm(other), other.environment) == (_algorithm(run), run.environment)
    ]
    differences = [
        f"{name}={value}" for name, value in run.settings.items() if any(r.settings.get(name) != value for r in rivals)
    ]
    detailed = ", ".join([label, *differences])
    return detailed if len(detailed) <= _MAX_LABEL else label


def _algorithm(run: Run) -> str:
    return str(run.settings.get("algorithm_class") or run.algo or "runs").rpartition(".")[2]


def by_environment(groups: Groups) -> dict[str, Groups]:
    """The settings of each environment. A setting's label is the same in all of them, without "on" and its name."""
    environments: dict[str, Groups] = defaultdict(dict)
    are_several = len({run.environment for runs in groups.values() for run in runs}) > 1
    for label, runs in groups.items():
        for run in runs:
            shorter = label.replace(f"{_algorithm(run)} on {run.environment}", _algorithm(run))
            environments[run.environment].setdefault(
                shorter if are_several and shorter not in groups else label, []
            ).append(run)
    return dict(environments)


def differ_in_length(runs: list[Run]) -> bool:
    """Whether some of the runs trained for longer than others: in steps where these are known, else in episodes."""
    if not all(len(run.lengths) for run in runs):
        return len({len(run.scores) for run in runs}) > 1
    # The episode that each environment was playing at the end is in no file, and may have been the longest yet.
    unrecorded = max(2 * run.lengths.max() * run.settings.get("n_envs", 1) for run in runs)
    return bool(np.ptp([run.lengths.sum() for run in runs]) > unrecorded)


def solving_episodes(runs: list[Run]) -> np.ndarray:
    """A run that has not solved the task counts as infinitely late: leaving it out would flatter its setting."""
    return np.array([run.solved_episode or np.inf for run in runs], dtype=float)


def summarize(groups: Groups) -> list[dict[str, str]]:
    """A table row for each setting and environment. Intervals are 95% bootstrap intervals over its seeds."""
    environments = by_environment(groups)
    are_scored = all(run.saved_score is not None for runs in groups.values() for run in runs)
    return [
        ({"Environment": environment} if len(environments) > 1 else {})
        | {"Setting": label, "Seeds": str(len(runs))}
        | (_saved_agents(runs) if are_scored else {})
        | _training(runs)
        for environment, settings in environments.items()
        for label, runs in settings.items()
    ]


def _saved_agents(runs: list[Run]) -> dict[str, str]:
    scores, threshold = np.array([run.saved_score for run in runs]), runs[0].threshold
    solving = "-" if threshold is None else f"{(scores >= threshold).sum()} of {len(runs)}"
    return {"Saved agent": _mean_text(scores), "Agents that solve": solving}


def _training(runs: list[Run]) -> dict[str, str]:
    lengths, episodes = sorted({len(run.scores) for run in runs}), solving_episodes(runs)
    to_solve = _episode_text(float(np.median(episodes)))
    if len(runs) > 1 and np.isfinite(np.median(episodes)):
        to_solve += " ({} to {})".format(*map(_episode_text, bootstrap_interval(episodes, np.median)))
    has_goal = runs[0].threshold is not None
    return {
        "Episodes": str(lengths[0]) if len(lengths) == 1 else f"{lengths[0]} to {lengths[-1]}",
        "Solved": f"{np.isfinite(episodes).sum()} of {len(runs)}" if has_goal else "-",
        "Episodes to solve": to_solve if has_goal else "-",
        "Final score": _mean_text(np.array([run.final_score for run in runs])),
    }


def _mean_text(scores: np.ndarray) -> str:
    return f"{scores.mean():.2f}" + (" ({:.2f} to {:.2f})".format(*bootstrap_interval(scores)) * (len(scores) > 1))


def _episode_text(episode: float) -> str:
    return f"{episode:.10g}" if np.isfinite(episode) else "unsolved"
