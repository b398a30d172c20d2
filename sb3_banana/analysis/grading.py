"""Scoring every agent in a folder, such as a course's submissions."""

import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_banana.agents.environment import record_of
from sb3_banana.agents.importing.checkpoints import POOR_SCORE, import_checkpoint
from sb3_banana.agents.models import is_checkpoint, load_model
from sb3_banana.analysis.evaluation import evaluate
from sb3_banana.analysis.table_files import Record, Table, with_interval
from sb3_banana.progress import showing_progress
from sb3_banana.storage.env_record import EnvRecord
from sb3_banana.storage.plain_data import is_same

AGENT_SUFFIXES = (".zip", ".pth", ".pt")
_NO_SCORE = dict.fromkeys(("environment", "score", "score_low", "score_high", "solved"))


def find_submissions(folder: Path) -> list[Path]:
    """Each agent's file below ``folder``, and whatever lies directly in it and has none, so that nobody is missed."""
    if not folder.is_dir():
        raise ValueError(f"A table scores the agents in a folder, and {folder} is not one.")
    found = []
    for entry in sorted(folder.iterdir()):
        files = [x for x in sorted(entry.rglob("*")) if x.suffix.lower() in AGENT_SUFFIXES and x.is_file()]
        found += [x for x in files if not _is_hidden(x.relative_to(folder))] or [entry]
    if not (found := [path for path in found if not _is_hidden(path.relative_to(folder))]):
        raise ValueError(f"{folder} is empty.")
    return found


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def grade(folder: Path, activation: str | None = None, **options: Any) -> list[Record]:
    """A record for each submission. No stored code runs. The ``options`` go to ``evaluate``."""
    records, paths = [], find_submissions(folder)
    with showing_progress(len(paths), "Evaluating") as bar:
        for path in paths:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                try:
                    result, notes = _score(path, activation, options), [str(x.message) for x in caught]
                except Exception as error:  # a damaged file can fail in any way, and must not stop the others
                    result, notes = _NO_SCORE, [str(error) or repr(error)]
            name = path.relative_to(folder).as_posix()
            note = " ".join(" ".join(dict.fromkeys(notes)).replace(str(path), path.name).split())
            records.append({"file": name} | result | {"note": note})
            bar.update()
    return records


def _score(path: Path, activation: str | None, options: dict[str, Any]) -> Record:
    if not path.is_file() or path.suffix.lower() not in AGENT_SUFFIXES:
        raise ValueError(f"There is no {', '.join(AGENT_SUFFIXES)} file here.")
    is_imported = is_checkpoint(path)
    agent = import_checkpoint(path, (activation or "relu").lower()) if is_imported else load_model(path)
    _drop_own_options(record_of(agent), options.get("env_kwargs") or {})
    result = evaluate(agent, **options)
    if is_imported and result.mean < POOR_SCORE:
        warnings.warn(
            f"A checkpoint does not show its activation. It was read with {activation or 'ReLU'}.", stacklevel=1
        )
    figures = (result.env_id, result.mean, *(result.interval or (None, None)), result.solved)
    return {name: round(x, 4) if isinstance(x, float) else x for name, x in zip(_NO_SCORE, figures, strict=True)}


def _drop_own_options(record: EnvRecord, given: dict[str, Any]) -> None:
    """A file must not choose an easier task for itself, or longer episodes."""
    spec, recorded = gym.registry.get(record.env_id or ""), record.env_kwargs or {}
    common = (spec.kwargs if spec else {}) | given | {"render_mode": recorded.get("render_mode")}
    if own := [name for name, value in recorded.items() if not is_same(value, common.get(name))]:
        warnings.warn(f"It was trained with its own {', '.join(own)}, and played the common task.", stacklevel=1)
        record.env_kwargs, record.traces = {name: recorded[name] for name in recorded if name not in own}, []
    record.eval_env_kwargs = {}


def grades_table(records: list[Record], episodes: int) -> Table:
    rows = [
        {"File": record["file"], "Environment": record["environment"] or "-", "Score": with_interval(record, "score")}
        | {"Solved": {True: "yes", False: "no", None: "-"}[record["solved"]], "Note": record["note"]}
        for record in records
    ]
    played = sum(record["score"] is not None for record in records)
    return Table(rows, [f"{played} of {len(rows)} played the same {episodes} episodes. Brackets are 95% intervals."])
