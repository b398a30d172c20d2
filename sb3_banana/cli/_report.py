"""Printing what several commands report."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from sb3_banana.analysis.comparison import Groups


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show warnings as a line of text, without the file and source line that raised them."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        yield


def print_summary(groups: "Groups") -> None:
    """The table of what each setting achieved."""
    from sb3_banana.analysis.table_files import as_markdown
    from sb3_banana.analysis.tables import summary_table

    click.echo("\n" + as_markdown(summary_table(groups)))
