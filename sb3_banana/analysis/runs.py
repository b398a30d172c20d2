"""Reading the episodes of training runs from SB3's monitor files, or from plain lists of scores."""

import json
import re
from dataclasses import dataclass, field
from io import StringIO
from itertools import takewhile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from sb3_banana.agents.run_folder import MONITOR_FILES, RunFolder
from sb3_banana.analysis.scores import SCORE_SUFFIXES, read_scores
from sb3_banana.solving import WINDOW, solving_episode
from sb3_banana.solving import moving_mean as moving_mean  # the notebooks import it from here

MAX_MONITOR_BYTES = 200_000_000  # some ten million episodes
_COLUMNS = ("r", "l", "t")  # score, length in steps, and seconds since the header's t_start


@dataclass(frozen=True)
class Run:
    """The episodes of one training run, from all its environments, in the order in which they ended.

    :param lengths: Empty for a plain list of scores.
    :param settings: What sets this run apart from others, except for its seed: its hyperparameters and back end.
    :param seconds: When each episode ended, from the start of the run.
    :param has_own_task: Whether a Unity player with another task stood in for the environment's own.
    :param saved_score: The mean score of the final model's greedy episodes, if the run stored it.
    :param random_score: Likewise, that of random play.
    """

    path: Path
    scores: np.ndarray
    lengths: np.ndarray
    env_id: str | None = None
    algo: str | None = None
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seconds: np.ndarray | None = None
    has_own_task: bool = False
    saved_score: float | None = None
    random_score: float | None = None

    @property
    def environment(self) -> str:
        """The name of the task. A file that names no environment is taken for Banana's."""
        return (self.env_id or "Banana-v0") + (" with another task" if self.has_own_task else "")

    @property
    def steps(self) -> np.ndarray:
        """The steps of all episodes up to each. Monitor counts frames, of which AtariWrapper plays four in a step."""
        return np.cumsum(self.lengths) / (4 if "AtariWrapper" in str(self.settings.get("env_wrapper")) else 1)

    @property
    def threshold(self) -> float | None:
        """The mean score that solves the task, if one is registered."""
        spec = gym.registry.get(self.environment)
        return None if spec is None else spec.reward_threshold

    @property
    def solved_episode(self) -> int | None:
        return None if self.threshold is None else solving_episode(self.scores, self.threshold)

    @property
    def final_score(self) -> float:
        """The mean of the last 100 episodes."""
        return float(self.scores[-WINDOW:].mean())


def find_runs(path: str | Path) -> list[Path]:
    """Every folder with monitor files at or below ``path``. A file stands for itself; hidden folders are skipped."""
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"No file or folder {path}.")
    if path.is_file():
        return [path]
    files = (file.relative_to(path) for file in path.rglob(MONITOR_FILES))
    runs = sorted({path / file.parent for file in files if not any(part.startswith(".") for part in file.parts)})
    if not runs:
        raise FileNotFoundError(
            f"{path} holds no monitor files ({MONITOR_FILES}). Name a Zoo run, or a folder of runs."
        )
    return runs


def read_run(path: str | Path, column: str | None = None) -> Run:
    """Read a run folder, a monitor file or a list of scores. The run may be unfinished, and so have no episodes yet.

    :param column: Which column of a list holds the scores, where several could.
    """
    path, *others = find_runs(path)
    if others:
        raise ValueError(f"Expected one run, but found {len(others) + 1}, such as {path} and {others[0]}.")
    if path.is_file() and (column is not None or not _is_monitor(path)):
        if path.suffix.lower() not in SCORE_SUFFIXES:
            raise ValueError(
                f"{path} is not a monitor file or a list of scores ({', '.join(SCORE_SUFFIXES)}). Pickles are not "
                'read, since they can run code. Save scores with np.savetxt("scores.txt", scores).'
            )
        return Run(path, read_scores(path, column), lengths=np.empty(0, int))
    files = [path] if path.is_file() else RunFolder(path).monitor_files
    headers, tables = zip(*map(_read_monitor, files), strict=True)
    episodes = np.concatenate(tables)
    if len(files) > 1:
        episodes = episodes[np.argsort(episodes[:, 2], kind="stable")]
    folder = RunFolder(files[0].parent)
    args, config = folder.args, folder.config
    env_id = args.get("env") or headers[0].get("env_id")
    if args.get("n_timesteps", -1) > 0:
        config["n_timesteps"] = args["n_timesteps"]
    config |= {name: args[name] for name in ("env_kwargs", "trained_agent", "backend") if args.get(name)}
    return Run(
        path=path,
        scores=episodes[:, 0],
        lengths=episodes[:, 1].astype(int),
        env_id=None if env_id == "None" else env_id,  # as Monitor writes a missing id
        algo=args.get("algo"),
        seed=args.get("seed"),
        settings=config,
        seconds=episodes[:, 2]
        - min((float(header["t_start"]) for header in headers if header.get("t_start")), default=0),
        has_own_task=args.get("is_banana") is False,
        **_read_final_score(folder.final_score),
    )


def _read_final_score(path: Path) -> dict[str, float]:
    try:
        stored = json.loads(path.read_bytes()) if path.is_file() else {}
        return {name: float(stored[name]) for name in ("saved_score", "random_score") if name in stored}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}. Delete it to go on without the run's saved score.") from error


def _is_monitor(path: Path) -> bool:
    with path.open("rb") as file:
        return path.match(MONITOR_FILES) or bool(re.search(rb"t_start|(?im:^\W*r\W+l\W+t\b)", file.read(1000)))


def _read_monitor(path: Path) -> tuple[dict[str, Any], np.ndarray]:
    """The header, and a row of score, length and time of day for each episode."""
    if path.stat().st_size > MAX_MONITOR_BYTES:
        raise ValueError(f"{path} is larger than the {MAX_MONITOR_BYTES // 10**6} MB that a monitor file may be.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not a monitor file in UTF-8. If it was edited, save it as UTF-8.") from error
    comments = "".join(takewhile(lambda line: line.strip(", \t\n")[:1] in ("", "#"), StringIO(text)))
    table = text.removeprefix(comments)
    if "r,l,t".startswith(table):  # the run has only just begun
        return {}, np.empty((0, 3))
    try:
        header = json.JSONDecoder().raw_decode(comments, comments.index("{"))[0] if "{" in comments else {}
        episodes = _read_episodes(table, first_line=comments.count("\n") + 1)
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from error
    # A time that was cut short would move the episode up among those of the other environments.
    episodes[:, 2] = float(header.get("t_start") or 0) + np.maximum.accumulate(episodes[:, 2])
    return header, episodes


def _read_episodes(table: str, first_line: int) -> np.ndarray:
    names = [name.strip().lower() for name in pd.read_csv(StringIO(table), nrows=0, skipinitialspace=True)]
    if any(names.count(name) != 1 for name in _COLUMNS):
        raise ValueError(f"line {first_line}: expected a monitor file's column names r,l,t, separated by commas.")
    options = {"dtype": str, "skipinitialspace": True, "skip_blank_lines": False}  # blank rows keep the line numbers
    rows = pd.read_csv(StringIO(table), names=range(2 * len(names)), **options)[1:].dropna(how="all")
    episodes = rows[[names.index(name) for name in _COLUMNS]].apply(pd.to_numeric, errors="coerce").astype(float)
    is_whole = np.isfinite(episodes).all(axis=1) & rows.iloc[:, len(names) :].isna().all(axis=1)
    for row in rows.index[~is_whole][:1]:
        if row < table.count("\n"):  # the file of a run that is under way can stop anywhere in its last line
            line = table.split("\n")[row]
            count = line.count(",") + 1
            expected = "finite numbers" if count == len(names) else f"{len(names)} values, not {count}"
            raise ValueError(f"line {first_line + row}: expected {expected}. The line is {line[:80]!r}.")
    return episodes[is_whole].to_numpy(copy=True)
