"""The ``sb3-banana`` command: what RL Zoo lacks. A command imports torch only when it runs, so that help is quick."""

import warnings
from typing import Any

import click

from sb3_banana import __version__
from sb3_banana.cli import doctor, evaluate, export, import_, play, plot, sweep, watch

_COMMANDS = [doctor.doctor, evaluate.evaluate, export.export, import_.import_]
_COMMANDS += [play.play, plot.plot, sweep.sweep, watch.watch]


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Show warnings and mistakes as a line of text, without the file and source line that raised them."""
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except (ValueError, OSError) as mistake:  # their messages name the cause and the fix
            raise click.ClickException(str(mistake)) from mistake


@click.group(cls=_Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Watch, evaluate, compare, import and export Banana agents.

    To train one: python -m rl_zoo3.train --algo ddqn --env Banana-v0
    """
