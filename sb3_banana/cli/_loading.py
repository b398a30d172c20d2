"""Loading a command's MODEL, and telling the user how a course checkpoint was read."""

from typing import Any

import click

from sb3_banana.agents.importing import checkpoints
from sb3_banana.agents.models import is_checkpoint


def load_checkpoint(source: str, activation: str | None) -> Any:
    """The model in a course checkpoint. Any other MODEL is returned as it is."""
    if not is_checkpoint(source):
        if activation is not None:
            raise ValueError(f"--activation is only for a course checkpoint. {source} names its own activation.")
        return source
    return import_and_report(source, activation, err=True)


def import_and_report(path: str, activation: str | None, err: bool = False, **choices: Any) -> Any:
    """Print what was read and assumed, and how well it plays. A warning follows if it seems to be misread."""
    network = checkpoints.read_checkpoint(path, (activation or "relu").lower(), **choices)
    lines, trial = network.describe(), f"{checkpoints.TRIAL_EPISODES} simulated episodes"
    if activation is None:
        lines.append("ReLU is assumed between the layers, since a state dict does not show the activation.")
    lines.append(f"Trial score: {network.score:.1f} ({trial}, epsilon {checkpoints.TRIAL_EPSILON})")
    if network.score < checkpoints.POOR_SCORE:
        better = network.far_better(network.other_readings())
        warning = [
            "Warning: This score is poor: the course's finished agents get 9 to 17.",
            *([f"It scores {better.score:.1f} with `sb3-banana import --reading {better.number}`."] if better else []),
            "Training may be unfinished, or forward may do what a state dict does not show: another activation, a "
            "softmax, two layers with nothing between them, or a scaled input.",
            "If your model.py has another activation, give it with --activation. `sb3-banana import` also has "
            "--reading and --key.",
            checkpoints.OWN_MODULE_ADVICE,
        ]
        lines.append("\n  ".join(warning))
    click.echo("\n".join(lines), err=err)
    return network.to_model()
