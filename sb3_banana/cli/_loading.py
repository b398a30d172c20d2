"""Loading a command's MODEL, and telling the user how a course checkpoint was read."""

from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from sb3_banana.agents.importing.checkpoints import ImportedNetwork


def load_checkpoint(source: str, activation: str | None) -> Any:
    """The model in a course checkpoint. Any other MODEL is returned as it is."""
    from sb3_banana.agents.importing.checkpoints import read_checkpoint
    from sb3_banana.agents.models import is_checkpoint

    if not is_checkpoint(source):
        if activation is not None:
            raise ValueError(f"--activation is only for a course checkpoint. {source} names its own activation.")
        return source
    network = read_checkpoint(source, (activation or "relu").lower())
    report_import(network, assumed_relu=activation is None, err=True)
    return network.to_model()


def report_import(network: "ImportedNetwork", assumed_relu: bool, err: bool = False) -> None:
    """Print what was read and assumed, and how well it plays. A warning follows if it seems to be misread."""
    from sb3_banana.agents.importing.checkpoints import OWN_MODULE_ADVICE, POOR_SCORE, TRIAL_EPISODES, TRIAL_EPSILON

    for line in network.describe():
        click.echo(line, err=err)
    if assumed_relu:
        click.echo("ReLU is assumed between the layers, since a state dict does not show the activation.", err=err)
    click.echo(
        f"Trial score: {network.score:.1f} ({TRIAL_EPISODES} simulated episodes, epsilon {TRIAL_EPSILON})", err=err
    )
    if network.score < POOR_SCORE:
        better = network.far_better(network.other_readings())
        warning = [
            "Warning: This score is poor: the course's finished agents get 9 to 17.",
            *([f"It scores {better.score:.1f} with `sb3-banana import --reading {better.number}`."] if better else []),
            "Training may be unfinished, or forward may do what a state dict does not show: another activation, a "
            "softmax, two layers with nothing between them, or a scaled input.",
            "If your model.py has another activation, give it with --activation. `sb3-banana import` also has "
            "--reading and --key.",
            OWN_MODULE_ADVICE,
        ]
        click.echo("\n  ".join(warning), err=err)
