"""Arguments and options that several commands share."""

import ast
import os
import re
from collections.abc import Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click
import numpy as np

from sb3_banana import checks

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
activation_option = click.option(
    "--activation",
    metavar="NAME",
    help="After each hidden layer of a checkpoint: relu (assumed), leaky_relu, elu, selu, gelu, silu, tanh or sigmoid.",
)


def model_options(command: Any) -> Any:
    """MODEL, and how to read it."""

    @click.argument("source", metavar="MODEL")
    @click.option("--trust", is_flag=True, help="Let the file run code that is stored in it.")
    @click.option("--gym-packages", metavar="MODULE...", multiple=True, help="Modules of yours that the model needs.")
    @activation_option
    @wraps(command)
    def run(gym_packages: Sequence[str], **others: Any) -> None:
        for module in gym_packages:
            checks.import_by_name("module", f"{module}:")
        command(**others)

    return run


def env_options(command: Any) -> Any:
    """Where to play. The command gets ``env_id``, and keywords for ``make_env`` as ``env_kwargs``."""

    @executable_option
    @click.option("--env", "env_id", metavar="ID", help="The environment, for a zip that does not name it.")
    @click.option("--env-kwargs", metavar="NAME:VALUE...", multiple=True, help="Options for it, as in Zoo.")
    @wraps(command)
    def run(executable: str | None, env_kwargs: Sequence[str], **others: Any) -> None:
        player = {} if executable is None else {"executable": executable}  # other environments lack this option
        command(env_kwargs=dict(map(_parse_option, env_kwargs)) | player, **others)

    return run


def _parse_option(text: str) -> tuple[str, Any]:
    """A Python value, or a call such as ``dict(a=1)`` or ``np.load(...)``. Anything else is text."""
    name, colon, value = text.partition(":")
    if not (colon and name.isidentifier()):
        checks.refuse("--env-kwargs", text, "NAME:VALUE")
    is_call = re.fullmatch(r"[\w.]+\(.*\)", value)
    try:
        return name, eval(value, {"np": np}) if is_call else ast.literal_eval(value)
    except Exception as error:
        if is_call or value.startswith(("(", "[", "{")):
            raise ValueError(f"Cannot read the value of --env-kwargs {name}: {error}") from error
        return name, value


class ZooStyleCommand(click.Command):
    """After MODEL, a flag of Zoo's takes all the values that follow it, where click would want the flag repeated."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for index in reversed(range(1, len(args)) if args and not args[0].startswith("-") else ()):
            flag = next((word for word in args[index::-1] if word.startswith("-")), None)
            if flag in ("--env-kwargs", "--gym-packages") and flag not in args[index - 1 : index + 1]:
                args.insert(index, flag)
        return super().parse_args(ctx, args)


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
