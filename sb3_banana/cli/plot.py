from pathlib import Path

import click

from sb3_banana.cli import _options
from sb3_banana.cli._report import plain_warnings, print_summary
from sb3_banana.files import atomic_write


@click.command(short_help="Draw learning curves, and compare settings.")
@click.argument("sources", metavar="RUN...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="scores.png",
    show_default=True,
    help="The .png, .svg or .pdf to write.",
)
@click.option("--title", help="In place of the names of the algorithm and the environment.")
@_options.force_option
def plot(sources: tuple[str, ...], output: Path, title: str | None, force: bool) -> None:
    """Draw score against episode, and print a table of episodes to solve and final scores.

    RUN is a Zoo run folder, a monitor file or a folder of runs, finished or not. Runs that differ only in their seed
    become a band, and different settings a comparison. LABEL=RUN names a setting.

    \b
    Examples:
      sb3-banana plot logs/ddqn/Banana-v0_1
      sb3-banana plot logs -o everything.pdf
      sb3-banana plot "Randomized=logs/randomized" "Vanilla=logs/vanilla" -o rules.svg
    """
    _options.check_output(output, force, [".png", ".svg", ".pdf"])
    from sb3_banana.analysis.comparison import group_runs
    from sb3_banana.analysis.figure import plot_runs

    with plain_warnings():
        groups = group_runs(sources)
        figure = plot_runs(groups, title)
        with atomic_write(output) as file:
            figure.savefig(file, format=output.suffix[1:].lower(), bbox_inches="tight")
    print_summary(groups)
    click.echo(f"Wrote {output}")
