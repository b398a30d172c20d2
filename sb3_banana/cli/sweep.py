import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sb3_banana.cli._report import plain_warnings, print_summary

if TYPE_CHECKING:
    from sb3_banana.zoo.sweep import Sweep

MAX_SEEDS = 10_000
_ENV_HELP = "As in Zoo. Several, separated by commas, get a subfolder each."
_OWN_FLAGS = {"--seed": "--seeds", "--log-folder": "-f", "-f": "-f", "--algo": "--algo", "--env": "--env"}
_OWN_FLAGS |= {"-conf": "-conf", "--conf-file": "-conf", "--seeds": "--seeds", "-j": "-j", "--jobs": "-j"}
_SEARCH_FLAGS = ("-optimize", "--optimize-hyperparameters")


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
    """Hands on what it does not know. Click would take Zoo's ``-conf`` for ``-c -o -n -f``, and pick out our ``-f``."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_value = {flag: not getattr(p, "is_flag", False) for p in self.get_params(ctx) for flag in p.opts}
        ours: list[str] = []
        theirs: list[str] = []
        rest = iter(args)
        for argument in rest:
            flag = argument.partition("=")[0]
            if argument == "--":
                theirs += rest
            elif argument[2:] and argument[:2] in ("-j", "-f"):  # as in -j2 or -j=2
                ours += [argument[:2], argument[2:].removeprefix("=")]
            elif flag.startswith("-") and flag in takes_value:
                ours.append(argument)
                if takes_value[flag] and flag == argument and (value := next(rest, None)) is not None:
                    ours.append(value)
            else:
                theirs.append(argument)
        return super().parse_args(ctx, [*ours, "--", *theirs] if theirs else ours)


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
    _check_zoo_arguments(zoo_arguments)
    from sb3_banana.agents.run_folder import SweepFolder
    from sb3_banana.analysis.comparison import group_runs
    from sb3_banana.zoo.commands import python_command
    from sb3_banana.zoo.sweep import Sweep

    env_ids = list(dict.fromkeys(env_id.replace(",", " ").split())) or [env_id]
    folders = {name: folder / re.sub(r"[/:]", "-", name) if len(env_ids) > 1 else folder for name in env_ids}
    settings = [Sweep(SweepFolder(path), algo, name, conf, zoo_arguments) for name, path in folders.items()]
    for setting in settings:
        setting.entry()  # refuses a misspelt id before the first task trains
    for setting in settings:
        _train(setting, chosen, jobs)
    with plain_warnings():
        try:
            print_summary(group_runs(f"{algo}={setting.folder.logs(seed)}" for setting in settings for seed in chosen))
        except ValueError as nothing_to_report:  # too short for one episode: the sweep itself has succeeded
            click.echo(nothing_to_report)
    click.echo(f"For the curves: {python_command('sb3_banana', 'plot', folder)}")


def _train(given: "Sweep", seeds: list[int], jobs: int | None) -> None:
    from filelock import FileLock, Timeout

    from sb3_banana.zoo.sweep import train_seeds

    layout, folder = given.folder, given.folder.path
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(layout.lock, timeout=0):
            setting = given.with_recorded_settings()
            setting.claim_folder()
            if setting.conf != given.conf:
                click.echo(
                    f"{setting.algo}.yml has changed since this sweep began. It keeps its earlier settings, which are "
                    f"in {setting.conf}. For the new ones, choose another folder with -f."
                )
            if finished := [seed for seed in seeds if layout.is_finished(seed)]:
                click.echo(f"Skipping finished seeds: {', '.join(map(str, finished))}")
            if waiting := [seed for seed in seeds if seed not in finished]:
                cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
                jobs = min(jobs or cores, len(waiting))
                click.echo(f"Seeds to train: {len(waiting)}, {jobs} at a time, in {folder}")
                train_seeds(setting, waiting, jobs)
    except Timeout:
        raise ValueError(f"Another sweep is running in {folder}. Wait for it, or choose another folder.") from None
    if unfinished := [str(seed) for seed in seeds if not layout.is_finished(seed)]:
        raise ValueError(f"Seeds that did not finish: {', '.join(unfinished)}. The same command runs them again.")


def _check_zoo_arguments(arguments: tuple[str, ...]) -> None:
    if arguments and not arguments[0].startswith("-"):
        raise ValueError(
            f"Unexpected {arguments[0]!r}. Write seeds without spaces, as in --seeds 1,2,3 or --seeds 1-3."
        )
    for flag in (argument.partition("=")[0] for argument in arguments):
        if not flag.strip("-"):
            continue
        # Zoo takes the start of a flag for the whole, and a value that is joined to a short one.
        if own := next((_OWN_FLAGS[name] for name in _OWN_FLAGS if name.startswith(flag) or name == flag[:2]), None):
            raise ValueError(f"{flag} stands for an option of the sweep itself. Give {own}, before any `--`.")
        if any(name.startswith(flag) for name in _SEARCH_FLAGS):
            raise ValueError("A sweep trains one setting. For a search, run `python -m rl_zoo3.train -optimize`.")
