"""The closing summary of a run: what it achieved, where it is, and which commands to try next."""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_banana.agents.environment import rebuild_env
from sb3_banana.agents.episodes import Episode, play_together
from sb3_banana.agents.models import load_model
from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.analysis.evaluation import evaluate
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.entries.progress import Progress
from sb3_banana.solving import WINDOW
from sb3_banana.storage.secrets import masked
from sb3_banana.zoo.commands import python_command

GREEDY_EPISODES = 100
MOST_SECONDS_PER_EPISODE = 0.5
# Zoo's flags that a zip does not record, with their defaults. The command that continues a run repeats them.
REPEATED_FLAGS = {
    "log_folder": "logs",
    "tensorboard_log": "",
    "gym_packages": [],
    "save_freq": -1,
    "save_replay_buffer": False,
    "eval_freq": 25_000,
    "eval_episodes": 5,
    "n_eval_envs": 1,
    "vec_env": "dummy",
    "device": "auto",
    "num_threads": -1,
}


def print_summary(
    manager: ExperimentManager, model: BaseAlgorithm, progress: Progress, seconds: float, stopped: bool
) -> None:
    """Print the summary of a run whose model has been saved.

    :param stopped: Whether a signal or an error ended the run.
    """
    if manager.verbose == 0:
        return
    run = Path(manager.save_path)
    saved, backend = RunFolder(run).final_model, getattr(manager.args, "backend", None)
    ending = "Stopped" if stopped else "Finished"
    print(f"\n{ending} at step {model.num_timesteps:,}, after {progress.episodes:,} episodes.")
    if (threshold := progress.tracker.threshold) is not None:
        # Our models remember a solve from before -i.
        episode = model.solved_episode if isinstance(model, DoubleDQN) else progress.tracker.episode
        verdict = f"at episode {episode:,}" if episode else "not yet"
        _print_row("Solved", f"{verdict} (the mark is a mean of {threshold:g} over {WINDOW} episodes)")
    if scores := progress.tracker.recent_scores:
        _print_row("Training score", f"{fmean(scores):.2f} (mean of the last {len(scores)} episodes)")
    if not stopped and manager.eval_freq > 0 and backend in (None, "simulator"):
        _print_row("Saved agent", _greedy_score(saved, manager.eval_env_kwargs))
    if backend is not None:
        _print_row("Back end", backend if backend == "simulator" else f"real player ({backend})")
    _print_row("Time", str(timedelta(seconds=round(seconds))))
    _print_row("Folder", str(run))
    print()
    executable = manager.env_kwargs.get("executable") if backend else None
    player = ["--executable", executable] if executable else []
    _print_row("Watch", python_command("sb3_banana", "watch", run, *player))
    _print_row("Evaluate", python_command("sb3_banana", "evaluate", run, *player))
    if progress.episodes > progress.earlier_episodes:
        _print_row("Plot", python_command("sb3_banana", "plot", run, "-o", run / "scores.png"))
    if stopped and (steps_left := model._total_timesteps - model.num_timesteps) > 0:
        flags = ["--algo", manager.algo, "--env", manager.env_name.gym_id, "-i", saved, "-n", steps_left]
        _print_row("Continue", python_command("rl_zoo3.train", *flags, *_repeated_flags(manager.args)))


def _print_row(label: str, text: str) -> None:
    print(f"{label + ':':16}{text}", flush=True)


def _greedy_score(saved: Path, options: dict[str, Any]) -> str:
    """:param options: Those of the run's evaluations. The zip lacks the secret ones, and any choice of back end."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # training has already given those about the environment
            agent = load_model(saved, trust=True)
            with rebuild_env(agent, None, options) as env:  # a greedy episode can be far longer than those of training
                deadline = time.monotonic() + MOST_SECONDS_PER_EPISODE
                if not all(time.monotonic() < deadline for _ in play_together(agent, [Episode(env, seed=0)])):
                    return "not evaluated, since that would be slow"
            score = evaluate(agent, GREEDY_EPISODES, env_kwargs=options).mean
    except Exception as error:  # the run itself has succeeded
        return f"not evaluated: {masked(str(error))}"
    return f"{score:.2f} (mean of {GREEDY_EPISODES} greedy episodes)"


def _repeated_flags(args: Namespace) -> Iterator[object]:
    for name, default in REPEATED_FLAGS.items():
        if (value := getattr(args, name, default)) != default:
            yield "--" + name.replace("_", "-")
            if value is not True:
                yield from value if isinstance(value, list) else [value]
