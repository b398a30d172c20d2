from pathlib import Path

import click

from sb3_banana.cli import _options


@click.command("import", short_help="Turn a course's checkpoint.pth into a model.")
@click.argument("checkpoint", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="The .zip to write.")
@click.option(
    "--activation",
    metavar="NAME",
    help="What follows each hidden layer: relu (assumed), leaky_relu, elu, selu, gelu, silu, tanh or sigmoid.",
)
@click.option("--key", help="Which network to take from a file with several, such as agent.online.")
@_options.force_option
def import_(checkpoint: Path, output: Path, activation: str | None, key: str | None, force: bool) -> None:
    """Turn a PyTorch checkpoint of the Udacity course into a DoubleDQN with the same Q-values.

    It takes any plain stack of linear layers with 37 inputs and 4 outputs, bare or nested in a dict. It refuses other
    structures, and runs no code from the file.

    \b
    Examples:
      sb3-banana import checkpoint.pth -o mine.zip
      sb3-banana import checkpoint.pth -o mine-tanh.zip --activation tanh
    """
    _options.check_output(output, force, [".zip"])
    from sb3_banana.agents.checkpoints import model_from_layers, read_layers

    key, layers = read_layers(checkpoint, key)
    model_from_layers(layers, (activation or "relu").lower()).save(output)
    click.echo(f"Layers{f' under {key!r}' if key else ''}: {', '.join(map(str, layers))}")
    if activation is None:
        click.echo(
            "ReLU is assumed between them: a state dict does not show the activation. --activation sets another."
        )
    click.echo(f"Wrote {output}")
