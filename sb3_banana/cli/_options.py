"""Arguments and options that several commands share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from sb3_banana import checks

model_argument = click.argument("source", metavar="MODEL")
env_option = click.option("--env", "env_id", metavar="ID", help="The environment, for a zip that does not name it.")
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Picks the episodes."
)
epsilon_option = click.option(
    "--epsilon", type=click.FloatRange(0, 1), default=0.0, show_default=True, help="The chance of a random action."
)
executable_option = click.option(
    "--executable", type=click.Path(), help="A real Unity player to use in place of the simulator."
)
speed_option = click.option(
    "--speed",
    default=1.0,
    callback=lambda context, option, speed: checks.number("--speed", speed, 0.1, 5),  # FloatRange would accept nan
    help="Times real speed, from 0.1 to 5.  [default: 1]",
)
force_option = click.option("--force", is_flag=True, help="Overwrite the output if it exists.")


def env_options(executable: str | None) -> dict[str, Any]:
    """Keywords for ``make_env``. Environments other than ours know no ``executable``, not even None."""
    return {} if executable is None else {"executable": executable}


def check_output(path: Path, force: bool, suffixes: Sequence[str]) -> None:
    """Refuse an output that cannot or must not be written, before any time is spent on its content."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"The name of the output must end in {' or '.join(suffixes)}, but is {path}.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not force:
        raise ValueError(f"{path} exists. Choose another name, or add --force to overwrite it.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"Cannot write {path}: {folder} is not a folder that you may write to.")
