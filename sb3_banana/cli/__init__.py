"""The ``sb3-banana`` command: what RL Zoo lacks. Each command is a module here with a click command of its name."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import click

from sb3_banana import __version__


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = iter_modules([str(Path(__file__).parent)])
        return sorted(module.name.rstrip("_") for module in modules if not module.name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = "import_" if cmd_name == "import" else cmd_name
        return getattr(import_module(f"{__name__}.{name}"), name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ValueError, OSError) as mistake:  # their messages name the cause and the fix
            raise click.ClickException(str(mistake)) from mistake


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Watch, evaluate, compare, import and export Banana agents.

    To train one: python -m rl_zoo3.train --algo ddqn --env Banana-v0
    """
