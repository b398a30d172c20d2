from pathlib import Path

import click

from sb3_banana.cli import _options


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
@click.option(
    "--curves",
    metavar="LIST",
    multiple=True,
    default=["training"],
    help="Any of training, evaluation and values, separated by commas.  [default: training]",
)
@click.option(
    "-x",
    "--x-axis",
    type=click.Choice(["episodes", "steps", "time"]),
    help="[default: episodes for training curves alone, else steps]",
)
@click.option("--table", type=click.Path(path_type=Path), help="A .csv, .json, .md or .tex for the comparison.")
@click.option(
    "--scale",
    "scales",
    type=(str, float, float),
    metavar="ID POOR GOOD",
    multiple=True,
    help="The scores of a task that count as 0 and 1 when tasks are pooled. Repeat it for each task.",
)
@click.option("--title", help="In place of the names of the algorithm and the environment.")
@click.option("--env", "env_id", metavar="ID", help="The environment of plain scores, if not that of the other runs.")
@_options.force_option
def plot(
    sources: tuple[str, ...],
    output: Path,
    curves: tuple[str, ...],
    x_axis: str | None,
    table: Path | None,
    scales: tuple[tuple[str, float, float], ...],
    title: str | None,
    env_id: str | None,
    force: bool,
) -> None:
    """Draw learning curves, and print tables of the results and of the differences between settings.

    RUN is a Zoo run folder, a monitor file or a folder of runs, finished or not, or a list of scores in a .txt, .csv,
    .json or .npy file. Runs that differ only in their seed become a band, and each environment gets a panel.
    LABEL=RUN names a setting. The others are compared with the first.

    \b
    Examples:
      sb3-banana plot logs/ddqn/Banana-v0_1
      sb3-banana plot Mine=scores.txt Default=logs/ddqn -o mine.pdf
      sb3-banana plot Randomized=logs/randomized Vanilla=logs/vanilla --curves evaluation,values --table rules.csv
    """
    from sb3_banana.analysis.comparison import group_runs
    from sb3_banana.analysis.figure import FIGURE_SUFFIXES
    from sb3_banana.analysis.plotting import draw_and_write
    from sb3_banana.analysis.table_files import TABLE_SUFFIXES, as_markdown
    from sb3_banana.analysis.tables import summary_table

    _options.check_output(output, force, FIGURE_SUFFIXES)
    if table is not None:
        _options.check_output(table, force, TABLE_SUFFIXES)
    kinds = list(dict.fromkeys(" ".join(curves).replace(",", " ").split()))
    groups, by_task = group_runs(sources, env_id), {name: (poor, good) for name, poor, good in scales}
    _, tables = draw_and_write(groups, kinds, x_axis, title, output, table, by_task)
    click.echo("\n" + as_markdown(summary_table(groups)))
    if kinds != ["training"] or len(tables[0].rows) > 1:
        click.echo("\n".join(map(as_markdown, tables)))
    for path in filter(None, (output, table)):
        click.echo(f"Wrote {path}")
