from pathlib import Path
from typing import Any

import click

from sb3_banana.cli import _options


@click.command("import", short_help="Turn a course's checkpoint.pth into a model.")
@click.argument("checkpoint", type=click.Path())
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="The .zip to write.")
@_options.activation_option
@click.option("--key", help="Which network to take from a file with several, such as agent.online.")
@click.option(
    "--reading", type=int, metavar="N", help="Which way to connect the layers, if several fit. 1 is likeliest."
)
@_options.force_option
def import_(checkpoint: str, output: Path, force: bool, **choices: Any) -> None:
    """Turn a PyTorch checkpoint of the Udacity course into a DoubleDQN with the same greedy actions.

    It takes plain and dueling networks of linear layers, with or without batch normalization, from 37 inputs to 4
    outputs. It prints what it assumed, and plays a few simulated episodes as a check. No code from the file runs.

    \b
    Examples:
      sb3-banana import checkpoint.pth -o mine.zip
      sb3-banana import checkpoint.pth -o mine-tanh.zip --activation tanh
    """
    _options.check_output(output, force, [".zip"])
    from sb3_banana.cli._loading import import_and_report

    import_and_report(checkpoint, **choices).save(output)
    click.echo(f"Wrote {output}")
