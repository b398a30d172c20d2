"""Score agents that were trained on the real player in the simulator: ``python -m benchmarks.fidelity FOLDER``."""

import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track

from benchmarks.common import describe_machine, print_table
from sb3_banana import evaluate, import_checkpoint
from sb3_banana.cli._options import check_output, force_option
from sb3_banana.files import atomic_write

COLUMNS = ["file", "real_score", "measured_as", "episodes", "epsilon", "repo"]
MOST_ERROR, MOST_BIAS = 0.35, 0.3  # over the agents whose real score is a test of these very weights


def read_index(folder: Path) -> pd.DataFrame:
    index = pd.read_csv(folder / "index.csv", encoding="utf-8-sig", skipinitialspace=True).dropna(how="all")
    if missing := [name for name in COLUMNS if name not in index or index[name].isna().any()]:
        raise click.ClickException(f"{folder / 'index.csv'} needs a value on every row for: {', '.join(missing)}")
    return index.astype({"real_score": float, "episodes": int, "epsilon": float})


def simulate(folder: Path, index: pd.DataFrame, episodes: int, seed: int) -> pd.DataFrame:
    """The index, with each importable agent's simulated score at the epsilon of its real one."""
    rows = []
    for agent in track(index.to_dict("records"), "Evaluating", console=Console(stderr=True), transient=True):
        try:
            model = import_checkpoint(folder / agent["file"])
        except ValueError as refusal:
            print(f"Left out. {refusal}")
            continue
        result = evaluate(model, episodes, seed, agent["epsilon"])
        if result.backend != "simulator":
            raise click.ClickException("Unset SB3_BANANA_EXECUTABLE: this benchmark measures the simulator.")
        assert result.interval is not None
        margin = result.interval[1] - result.mean
        # Authors give no spread, so their interval is estimated from that of the simulated episodes.
        real_margin = margin * np.sqrt(episodes / agent["episodes"])
        error = result.mean - agent["real_score"]
        rows.append(agent | {"score": result.mean, "margin": margin, "real_margin": real_margin, "error": error})
    if not rows:
        raise click.ClickException("None of the agents could be imported.")
    return pd.DataFrame(rows).sort_values(["measured_as", "real_score"])


def report(results: pd.DataFrame) -> bool:
    """Print the table, and return whether the targets are met."""
    header = ["Agent", "Repository", "Real score from", "Epsilon", "Real", "Simulated", "Difference"]
    rows = (
        [
            Path(agent["file"]).stem,
            f"[{agent['repo']}](https://github.com/{agent['repo']}/tree/{agent.get('commit', 'HEAD')})",
            f"{agent['episodes']} {agent['measured_as']} episodes",
            f"{agent['epsilon']:g}",
            f"{agent['real_score']:.2f}",
            f"{agent['score']:.2f} ± {agent['margin']:.2f}",
            f"{agent['error']:+.2f}",
        ]
        for agent in results.to_dict("records")
    )
    print_table(header, rows)
    for kind, agents in results.groupby("measured_as"):
        errors = agents["error"]
        print(f"{len(agents)} {kind} agents: mean absolute error {errors.abs().mean():.2f}, bias {errors.mean():+.2f}")
    errors = results.loc[results["measured_as"] == "test", "error"]
    if errors.empty:
        return True
    met = bool(errors.abs().mean() <= MOST_ERROR and abs(errors.mean()) <= MOST_BIAS)
    print(f"Targets for test agents (error {MOST_ERROR}, bias {MOST_BIAS}): {'met' if met else 'MISSED'}")
    return met


def draw(results: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(5.5, 5.5), dpi=130, layout="constrained")
    axes = figure.subplots()
    for kind, agents in results.groupby("measured_as"):
        is_test = kind == "test"
        axes.errorbar(
            agents["real_score"],
            agents["score"],
            xerr=agents["real_margin"],
            yerr=agents["margin"],
            fmt="o",
            color="tab:blue" if is_test else "tab:orange",
            markerfacecolor=None if is_test else "white",
            elinewidth=0.8,
            label="Real score: a test of these weights" if is_test else "Real score: a training average, which lags",
        )
    limits = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot(limits, limits, color="0.4", linestyle="--", linewidth=1, zorder=0, label="Equal scores")
    axes.set(
        xlim=limits, ylim=limits, aspect="equal", xlabel="Score on the real player", ylabel="Score in the simulator"
    )
    axes.set_title("Agents trained on the real player, with 95% intervals", fontsize="medium")
    axes.grid(alpha=0.25)
    axes.legend(loc="upper left", fontsize="small")
    return figure


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--episodes", type=click.IntRange(min=2), default=1000, show_default=True, help="For each agent.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Draw real against simulated score into this .png."
)
@force_option
def main(folder: Path, episodes: int, seed: int, output: Path | None, force: bool) -> None:
    """FOLDER holds state dicts, and an index.csv with the columns file, real_score, measured_as (test or training),
    episodes, epsilon, repo and, if known, commit. The exit code is 1 if the test agents miss the targets.
    """
    start = time.process_time()
    try:
        if output:
            check_output(output, force, [".png"])
        results = simulate(folder, read_index(folder), episodes, seed)
    except (ValueError, OSError) as mistake:
        raise click.ClickException(str(mistake)) from mistake
    met = report(results)
    print(f"{episodes} episodes each, seed {seed}, {time.process_time() - start:.0f} s of processor time")
    print(describe_machine())
    if output:
        with atomic_write(output) as file:
            draw(results).savefig(file, format="png")
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
