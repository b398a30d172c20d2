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
    """The table of episodes to solve and final scores, as Markdown, which reads well and pastes into a report."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from sb3_banana.analysis.comparison import summarize

    rows = summarize(groups)
    table = Table(*rows[0], box=box.MARKDOWN)
    for row in rows:
        table.add_row(*(cell.replace("|", r"\|") for cell in row.values()))
    Console(width=10_000, markup=False, emoji=False, highlight=False).print(table)
    note = "Final score: the mean of a run's last 100 episodes."
    if any(len(runs) > 1 for runs in groups.values()):
        note += "\nOver seeds: the median of episodes to solve and the mean final score, with 95% bootstrap intervals."
    if any(len({len(run.scores) for run in runs}) > 1 for runs in groups.values()):
        note += "\nThe runs differ in length. Each counts as it stands, so an unfinished one may count as unsolved."
    click.echo(note)
