"""Loading a command's MODEL, and telling the user how a course checkpoint was read."""

from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from sb3_banana.agents.importing.checkpoints import ImportedNetwork


def load_agent(source: str, env_id: str | None = None) -> Any:
    from sb3_banana.agents.importing.checkpoints import read_checkpoint
    from sb3_banana.agents.models import is_checkpoint, load_model

    if not is_checkpoint(source):
        return load_model(source, env_id)
    network = read_checkpoint(source)
    report_import(network, assumed_relu=True, err=True)
    model = network.to_model()
    model.env_id = env_id or model.env_id
    return model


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
    is_poor, warning = network.score < POOR_SCORE, []
    if is_poor:
        warning.append("This score is poor: the course's finished agents get 9 to 17.")
    if better := network.far_better(network.other_activations()):
        warning.append(f"It scores {better.score:.1f} with `sb3-banana import --activation {better.activation}`.")
    if is_poor and (better := network.far_better(network.other_readings())):
        warning.append(f"It scores {better.score:.1f} with `sb3-banana import --reading {better.number}`.")
    if is_poor:
        warning += [
            "Training may be unfinished, or forward may do what a state dict does not show: another activation, a "
            "softmax, two layers with nothing between them, or a scaled input.",
            "The flags of `sb3-banana import` to try are --activation, --reading and --key.",
            OWN_MODULE_ADVICE,
        ]
    if warning:
        click.echo("Warning: " + "\n  ".join(warning), err=err)
