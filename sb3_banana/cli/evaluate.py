import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from sb3_banana.cli import _options
from sb3_banana.cli._report import plain_warnings

if TYPE_CHECKING:
    from sb3_banana.analysis.evaluation import Evaluation


@click.command(short_help="Score an agent over many episodes.")
@_options.model_argument
@click.option("-n", "--episodes", type=click.IntRange(min=1), default=100, show_default=True, help="How many to play.")
@_options.seed_option
@_options.epsilon_option
@_options.executable_option
@_options.env_option
@click.option("--json", "as_json", is_flag=True, help="Print the result, with every score, as JSON.")
def evaluate(
    source: str, episodes: int, seed: int, epsilon: float, executable: str | None, env_id: str | None, as_json: bool
) -> None:
    """Print an agent's mean score with a 95% interval, and whether it solves the task.

    MODEL is a zip, a Zoo run folder or the name of a shipped agent.

    \b
    Examples:
      sb3-banana evaluate ddqn
      sb3-banana evaluate logs/ddqn/Banana-v0_1 --episodes 1000 --json
      sb3-banana evaluate logs/ddqn/Banana-v0_1/solved.zip --epsilon 0.01
    """
    from sb3_banana.analysis import evaluation

    options = _options.env_options(executable)
    with plain_warnings(), redirect_stdout(sys.stderr):  # whatever loading prints must not end up in the JSON
        result = evaluation.evaluate(source, episodes, seed, epsilon, env_id=env_id, progress_bar=True, **options)
    click.echo(json.dumps(asdict(result)) if as_json else _describe(result))


def _describe(result: "Evaluation") -> str:
    count = len(result.scores)
    where = {None: "", "simulator": " (simulator)"}.get(result.backend, f" (real player, {result.backend})")
    interval = "" if result.interval is None else " (95% interval {:.2f} to {:.2f})".format(*result.interval)
    lines = [
        f"{result.env_id}{where}: {count} episode{'s' * (count > 1)}, seed {result.seed}, epsilon {result.epsilon:g}",
        f"Mean score: {result.mean:.2f}{interval}",
        f"Range:      {min(result.scores):g} to {max(result.scores):g}",
    ]
    if result.yellow is not None:
        lines.append(f"Bananas:    {result.yellow:.2f} yellow and {result.blue:.2f} blue per episode")
    if result.solved is not None:
        verdict = "yes, the mean reaches" if result.solved else "no, the mean is below"
        caveat = " (but the task asks for a mean of 100 episodes)" if count < 100 else ""
        lines.append(f"Solved:     {verdict} {result.threshold:g}{caveat}")
    if result.solved is False and result.epsilon == 0 and result.yellow is not None:
        lines.append("A greedy agent can lock into turning on the spot. Try --epsilon 0.05, or a run's best_model.zip.")
    return "\n".join(lines)
