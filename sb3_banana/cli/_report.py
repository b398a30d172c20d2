"""Printing what several commands report."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from sb3_banana.analysis.comparison import Groups

_EXPLANATIONS = {
    "last evaluation": "Last evaluation: the mean score of the episodes of a run's last evaluation.",
    "overestimate": "Overestimate: the predicted value minus the discounted return, at a run's last evaluation.",
    "cannot tell": "Cannot tell: the interval includes 0, so these seeds cannot tell the setting from the baseline.",
    "too few seeds": "Too few seeds: it takes at least {} of each setting to tell two settings apart.",
}


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show warnings as a line of text, without the file and source line that raised them."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        yield


def print_table(rows: list[dict[str, str]]) -> None:
    """As Markdown, which reads well and pastes into a report."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*map(_markdown_text, rows[0]), box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(_markdown_text, row.values()))
    Console(width=10_000, markup=False, emoji=False, highlight=False).print(table)


def _markdown_text(cell: str) -> str:
    """On one line, and without what would end the cell or start an HTML tag."""
    one_line = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", cell)
    return re.sub(r"(\\*)([|<])", r"\1\1\\\2", one_line)


def print_summary(groups: "Groups") -> None:
    """The table of episodes to solve and final scores."""
    from sb3_banana.analysis.comparison import by_environment, differ_in_length, summarize

    print_table(summarize(groups))
    settings = [runs for settings in by_environment(groups).values() for runs in settings.values()]
    click.echo("Final score: the mean of a run's last 100 episodes.")
    if any(len(runs) > 1 for runs in settings):
        click.echo(
            "Over seeds: the median of episodes to solve and the mean final score, with 95% bootstrap intervals."
        )
    if any(1 < len(runs) <= 5 for runs in settings):
        click.echo("With five seeds or fewer, such intervals are too narrow.")
    if any(map(differ_in_length, settings)):
        click.echo("The runs differ in length. Each counts as it stands, so an unfinished one may count as unsolved.")


def print_differences(groups: "Groups", records: list[dict[str, Any]]) -> None:
    """The table of interquartile means and their differences, from the records of ``analysis.tables.compare``."""
    from sb3_banana.analysis.comparison import by_environment, differ_in_length
    from sb3_banana.analysis.statistics import MIN_SEEDS

    print_table(
        [
            {name.capitalize(): str(record[name]) for name in ("environment", "measure", "setting", "seeds")}
            | {"IQM": _with_interval(record, "iqm"), "Difference": _with_interval(record, "difference")}
            | {"Verdict": record["verdict"]}
            for record in records
        ]
    )
    click.echo("IQM: the interquartile mean over seeds. Difference: a setting's IQM minus the baseline's.")
    for word, explanation in _EXPLANATIONS.items():
        if any(word in (record["measure"], record["verdict"]) for record in records):
            click.echo(explanation.format(MIN_SEEDS))
    for environment, settings in by_environment(groups).items():
        longest = [max(runs, key=lambda run: (run.lengths.sum(), len(run.scores))) for runs in settings.values()]
        if differ_in_length(longest):
            click.echo(f"On {environment}, some settings trained for longer than others.")


def _with_interval(record: dict[str, Any], name: str) -> str:
    value, low, high = record[name], record[f"{name}_low"], record[f"{name}_high"]
    return "-" if value is None else f"{value:.2f}" + ("" if low is None else f" ({low:.2f} to {high:.2f})")
