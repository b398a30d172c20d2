import json
import sys
import textwrap
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sb3_banana.cli import _options

if TYPE_CHECKING:
    from sb3_banana.analysis.evaluation import Evaluation


@click.command(cls=_options.ZooStyleCommand, short_help="Score an agent over many episodes.")
@_options.model_options
@click.option("-n", "--episodes", type=click.IntRange(min=1), default=100, show_default=True, help="How many to play.")
@_options.seed_option
@_options.epsilon_option
@click.option(
    "--max-steps", type=click.IntRange(min=1), help="Cut each episode off.  [default: 10000 without a time limit]"
)
@_options.env_options
@click.option("--values", is_flag=True, help="Compare the Q-values with the discounted returns that follow.")
@click.option("--json", "as_json", is_flag=True, help="Print the result, with every score, as JSON.")
@click.option(
    "--table", type=click.Path(path_type=Path), help="Score every agent in a folder, into a .csv, .json, .md or .tex."
)
@_options.force_option
def evaluate(
    source: str, activation: str | None, as_json: bool, table: Path | None, force: bool, **arguments: Any
) -> None:
    """Print an agent's mean score with a 95% interval, whether it solves the task, and if not, why that may be.

    MODEL is a zip, a Zoo run folder, a course checkpoint or the name of a shipped agent. The folder of a sweep gives
    a score for each seed, and the mean over seeds.

    \b
    Examples:
      sb3-banana evaluate ddqn
      sb3-banana evaluate logs/ddqn/Banana-v0_1 --episodes 1000 --json
      sb3-banana evaluate checkpoint.pth --epsilon 0.01
      sb3-banana evaluate logs/my-sweep --values
      sb3-banana evaluate submissions --table grades.csv
    """
    from sb3_banana.analysis import evaluation, verdict
    from sb3_banana.cli._loading import load_checkpoint

    if table is not None:
        if any([as_json, arguments.pop("trust"), arguments.pop("values")]):
            raise ValueError("--table takes none of --trust, --values and --json. Use them on one agent at a time.")
        return _grade(Path(source), table, force, activation, arguments)
    arguments["verdict"] = arguments["episodes"] >= verdict.FEWEST_EPISODES
    with redirect_stdout(sys.stderr):  # whatever loading prints must not end up in the JSON
        result = evaluation.evaluate(load_checkpoint(source, activation), progress_bar=True, **arguments)
    click.echo(json.dumps(asdict(result)) if as_json else _describe(result))


def _grade(folder: Path, table: Path, force: bool, activation: str | None, arguments: dict[str, Any]) -> None:
    from sb3_banana.analysis import grading, table_files

    _options.check_output(table, force, table_files.TABLE_SUFFIXES)
    records = grading.grade(folder, activation, **arguments)
    grades = grading.grades_table(records, arguments["episodes"])
    table_files.write_table(table, records, [grades])
    for row in grades.rows:  # or the lines would wrap
        row["Note"] = textwrap.shorten(row["Note"], 60)
    click.echo(f"{table_files.as_markdown(grades)}Wrote {table}")


def _describe(result: "Evaluation") -> str:
    runs: dict[int, Evaluation] = getattr(result, "runs", {})
    count = len(result.scores) // max(len(runs), 1)
    where = {None: "", "simulator": " (simulator)"}.get(result.backend, f" (real player, {result.backend})")
    played = f"{count} episode{'s' * (count > 1)}" + (f" for each of {len(runs)} training seeds" if runs else "")
    lines = [f"{result.env_id}{where}: {played}, seed {result.seed}, epsilon {result.epsilon:g}"]
    lines += [f"{f'Seed {number}:':<11} {_score(run, '95% interval')}" for number, run in runs.items()]
    lines.append(f"Mean score: {_score(result, '95% interval over seeds' if runs else '95% interval')}")
    if not runs:
        lines.append(f"Range:      {min(result.scores):g} to {max(result.scores):g}")
    if result.cut_episodes:
        reached = f"{result.cut_episodes} of {len(result.scores)} episodes reached {result.max_steps:,} steps"
        lines.append(f"Cut off:    {reached}, and count with their score so far (see --max-steps)")
    if result.yellow is not None:
        lines.append(f"Bananas:    {result.yellow:.2f} yellow and {result.blue:.2f} blue per episode")
    if result.predicted_value is not None:
        followed = f"a discounted return of {result.discounted_return:.3f} followed"
        lines.append(f"Values:     {result.predicted_value:.3f} predicted, and {followed} (means over all states)")
    if result.solved is not None:
        verdict = "yes, the mean reaches" if result.solved else "no, the mean is below"
        seeds = f"; {sum(bool(run.solved) for run in runs.values())} of {len(runs)} seeds reach it" if runs else ""
        caveat = " (but the task asks for a mean of 100 episodes)" if count < 100 else ""
        lines.append(f"Solved:     {verdict} {result.threshold:g}{seeds}{caveat}")
    if result.solved is False and result.epsilon == 0 and result.yellow is not None:
        lines[-1] += (
            ". This is greedy play, which can get stuck turning left and right. The course's score includes "
            "exploration, so an agent that solved it there may fall short here. Try --epsilon 0.05."
        )
    for label, run in {f"Seed {number}:": run for number, run in runs.items()}.items() or [("Verdict:", result)]:
        if run.verdict is not None and (run is result or run.verdict.causes):
            lines.append(f"{label:<11} {run.verdict}")
    return "\n".join(lines)


def _score(result: "Evaluation", label: str) -> str:
    interval = "" if result.interval is None else " ({} {:.2f} to {:.2f})".format(label, *result.interval)
    return f"{result.mean:.2f}{interval}"
