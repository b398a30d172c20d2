import re
from argparse import SUPPRESS, ArgumentParser
from pathlib import Path

import click

MAX_SEEDS = 10_000
_ENV_HELP = "As in Zoo. Several, separated by commas, get a subfolder each."


def parse_seeds(text: str) -> list[int]:
    """``"1-3,7"`` is 1, 2, 3 and 7."""
    seeds: dict[int, None] = {}
    for part in re.split(r"[,\s]+", re.sub(r"\s*-\s*", "-", text).strip(", ")):
        match = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10}))?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < 2**32:
            raise ValueError(
                f"--seeds takes numbers below 2**32 and rising ranges, such as 1-5 or 1,2,10-12, not {text!r}."
            )
        if len(seeds) + last - first >= MAX_SEEDS:
            raise ValueError(f"--seeds {text} names more than the {MAX_SEEDS:,} seeds that one sweep takes.")
        seeds |= dict.fromkeys(range(first, last + 1))
    return list(seeds)


class _ZooCommand(click.Command):
    """Hands on what it does not know. Argparse picks out our flags, since Zoo would read them so, abbreviations too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        parser = ArgumentParser(ctx.command_path, usage=SUPPRESS, add_help=False)
        for option in self.params[:-1]:
            parser.add_argument(*option.opts, dest=option.opts[-1])
        parser.add_argument("-optimize", "--optimize-hyperparameters", action="store_true")
        parser.add_argument("--seed")
        ours, theirs = parser.parse_known_args([word for word in args if word != "--"])
        if vars(ours).pop("optimize_hyperparameters"):
            raise ValueError("A sweep trains one setting. For a search, run `python -m rl_zoo3.train -optimize`.")
        if vars(ours).pop("seed") is not None:
            raise ValueError("A sweep sets each run's --seed itself. Give --seeds.")
        given = [word for flag, value in vars(ours).items() if value is not None for word in (flag, value)]
        return super().parse_args(ctx, [*given, *{*theirs} & {*ctx.help_option_names}, "--", *theirs])


@click.command(cls=_ZooCommand, short_help="Train one setting with many seeds, on all cores.")
@click.option("--algo", default="ddqn", show_default=True, help="As in Zoo.")
@click.option("--env", "env_id", metavar="ID", default="Banana-v0", show_default=True, help=_ENV_HELP)
@click.option("-conf", "--conf-file", "conf", metavar="FILE", help="As in Zoo: a YAML file, or the name of a preset.")
@click.option("--seeds", default="1-5", show_default=True, help="Numbers and ranges, such as 1,2,10-12.")
@click.option("-j", "--jobs", type=click.IntRange(min=1), help="Runs at a time.  [default: one per core]")
@click.option(
    "-f",
    "--log-folder",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="logs/sweep",
    show_default=True,
    help="This setting's own folder.",
)
@click.argument("zoo_arguments", metavar="[ZOO OPTIONS]...", nargs=-1)
def sweep(
    algo: str, env_id: str, conf: str | None, seeds: str, jobs: int | None, folder: Path, zoo_arguments: tuple[str, ...]
) -> None:
    """Train one setting with many seeds, on all cores. Run it again, and it skips the seeds that have finished.

    Options that are not listed here go to `python -m rl_zoo3.train`.

    \b
    Examples:
      sb3-banana sweep --seeds 1-5 -f logs/randomized
      sb3-banana sweep --seeds 1-5 -f logs/vanilla -params "target_rule:'vanilla'"
      sb3-banana sweep --seeds 1-10 -f logs/published -conf ddqn-published.yml -n 210000
    """
    chosen = parse_seeds(seeds)
    if zoo_arguments and not (stray := zoo_arguments[0]).startswith("-"):
        raise ValueError(f"Unexpected {stray!r}. Write seeds without spaces, as in --seeds 1,2,3 or --seeds 1-3.")
    from sb3_banana.agents.run_folder import SweepFolder
    from sb3_banana.analysis.comparison import group_runs
    from sb3_banana.analysis.table_files import as_markdown
    from sb3_banana.analysis.tables import summary_table
    from sb3_banana.zoo.commands import python_command
    from sb3_banana.zoo.sweep import Sweep, run_sweep

    env_ids = list(dict.fromkeys(env_id.replace(",", " ").split())) or [env_id]
    folders = {name: folder / re.sub(r"[/:]", "-", name) if len(env_ids) > 1 else folder for name in env_ids}
    settings = [Sweep(SweepFolder(path), algo, name, conf, zoo_arguments) for name, path in folders.items()]
    for setting in settings:
        setting.entry()  # refuses a misspelt id before the first task trains
    for setting in settings:
        run_sweep(setting, chosen, jobs)
    try:
        groups = group_runs(f"{algo}={setting.folder.logs(seed)}" for setting in settings for seed in chosen)
        click.echo("\n" + as_markdown(summary_table(groups)))
    except ValueError as nothing_to_report:  # too short for one episode: the sweep itself has succeeded
        click.echo(nothing_to_report)
    click.echo(f"For the curves: {python_command('sb3_banana', 'plot', folder)}")
