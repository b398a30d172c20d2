"""What can be drawn over the course of a run, and the axes that it can be drawn against."""

import zipfile
from typing import NamedTuple

import numpy as np

from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.analysis.runs import Run
from sb3_banana.solving import moving_mean

CURVES = ("training", "evaluation", "values")
X_AXES = {"episodes": "Episode", "steps": "Environment steps", "time": "Seconds of training"}
_SAVED_SERIES = {"evaluation": ["results"], "values": ["predicted_value", "discounted_return"]}


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def positions(run: Run, x: str) -> np.ndarray:
    """Where on the axis ``x`` each of the run's episodes ended."""
    if x == "episodes":
        return np.arange(1, len(run.scores) + 1)
    if x == "steps" and len(run.lengths):
        return run.steps
    if x == "time" and run.seconds is not None:
        return run.seconds
    raise ValueError(f"{run.path} holds only scores, so the x axis must be episodes, not {x}.")


def read_curves(run: Run, kind: str, x: str = "steps") -> list[Curve]:
    """One curve of scores or, for ``"values"``, the predicted value and the return. Empty if the run has none."""
    if kind == "training":
        return [Curve(positions(run, x), moving_mean(run.scores))]
    folder = RunFolder(run.path)
    if not (path := folder.values if kind == "values" else folder.evaluations).is_file():
        return []
    try:
        with path.open("rb") as file, np.load(file) as saved:
            steps = saved["timesteps"].astype(float)
            series = [saved[key].reshape(len(steps), -1).mean(axis=1) for key in _SAVED_SERIES[kind]]
    except (ValueError, KeyError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged, or Zoo is writing it just now: {error}") from error
    args = folder.args
    if args.get("trained_agent"):  # its counter went on from the first run's, but its episodes count from 0
        steps -= steps[0] - args["eval_freq"]
    places = steps if x == "steps" else np.interp(steps, run.steps, positions(run, x))
    return [Curve(places, values) for values in series]


def final_value(run: Run, kind: str) -> float | None:
    """The ``"saved"`` agent's score, or where a curve ends. For ``"values"``, the predicted value minus the return."""
    if kind in ("saved", "training"):
        return run.saved_score if kind == "saved" else run.final_score
    last = [float(curve.y[-1]) for curve in read_curves(run, kind)]
    return last[0] - sum(last[1:]) if last else None
