"""The closing summary of a run: what it achieved, where it is, and which commands to try next."""

import time
import warnings
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_banana.agents.environment import make_env
from sb3_banana.agents.models import load_model
from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.analysis.evaluation import evaluate
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.solving import WINDOW
from sb3_banana.zoo.commands import python_command
from sb3_banana.zoo.progress import Progress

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
    run = Path(manager.save_path)
    saved, backend = RunFolder(run).path_for_final_model, getattr(manager.args, "backend", None)
    ending = "Stopped" if stopped else "Finished"
    print(f"\n{ending} at step {model.num_timesteps:,}, after {progress.episodes:,} episodes.")
    if (threshold := progress.tracker.threshold) is not None:
        # Our models remember a solve from before -i.
        episode = model.solved_episode if isinstance(model, DoubleDQN) else progress.tracker.episode
        verdict = f"at episode {episode:,}" if episode else "not yet"
        _print_row("Solved", f"{verdict} (the mark is a mean of {threshold:g} over {WINDOW} episodes)")
    if scores := progress.tracker.recent_scores:
        _print_row("Training score", f"{fmean(scores):.2f} (mean of the last {len(scores)} episodes)")
    # The commands of sb3-banana play agents that have Q-values, and cannot rebuild a vec_env_wrapper.
    is_playable = hasattr(model, "exploration_rate") and manager.vec_env_wrapper is None
    if is_playable and not stopped and manager.eval_freq > 0 and backend in (None, "simulator"):
        _print_row("Saved agent", _greedy_score(saved, backend))
    if backend is not None:
        _print_row("Back end", backend if backend == "simulator" else f"real player ({backend})")
    _print_row("Time", str(timedelta(seconds=round(seconds))))
    _print_row("Folder", str(run))
    print()
    for purpose, command in _next_commands(manager, run, is_playable, progress.episodes > progress.earlier_episodes):
        _print_row(purpose, command)
    if stopped and (steps_left := model._total_timesteps - model.num_timesteps) > 0:
        _print_row("Continue", _continue_command(manager, saved, steps_left))


def _print_row(label: str, text: str) -> None:
    print(f"{label + ':':16}{text}", flush=True)


def _greedy_score(saved: Path, backend: str | None) -> str:
    # The run may have chosen the simulator although an environment variable names a player.
    options: dict[str, Any] = {} if backend is None else {"backend": backend}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # training has already given those about the environment
            agent = load_model(saved)
            if not _plays_quickly(agent, options):
                return "not evaluated, since that would be slow"
            score = evaluate(agent, GREEDY_EPISODES, **options).mean
    except Exception as error:  # the run itself has succeeded
        return f"not evaluated: {error}"
    return f"{score:.2f} (mean of {GREEDY_EPISODES} greedy episodes)"


def _plays_quickly(agent: Any, options: dict[str, Any]) -> bool:
    """Time one episode. That of a greedy agent can be far longer than those of its training, or never end."""
    with make_env(agent, **options) as env:
        observation, _ = env.reset(seed=0)
        deadline = time.monotonic() + MOST_SECONDS_PER_EPISODE
        while time.monotonic() < deadline:
            action, _ = agent.predict(observation, deterministic=True)
            observation, _, terminated, truncated, _ = env.step(action.item())
            if terminated or truncated:
                return True
    return False


def _next_commands(
    manager: ExperimentManager, run: Path, is_playable: bool, has_episodes: bool
) -> Iterator[tuple[str, str]]:
    if is_playable and not getattr(manager.args, "gym_packages", None):  # only Zoo imports those
        executable = manager.env_kwargs.get("executable")
        player = ["--executable", executable] if executable else []
        yield "Watch", python_command("sb3_banana", "watch", run, *player)
        yield "Evaluate", python_command("sb3_banana", "evaluate", run, *player)
    else:
        number = run.name.rpartition("_")[2]
        flags = [*(["--exp-id", number] if number.isdigit() else []), *_flags(manager, "gym_packages")]
        yield "Watch", _zoo_command(manager, "enjoy", "-f", manager.log_folder, *flags)
    if has_episodes:
        yield "Plot", python_command("sb3_banana", "plot", run, "-o", run / "scores.png")


def _continue_command(manager: ExperimentManager, saved: Path, steps_left: int) -> str:
    return _zoo_command(manager, "train", "-i", saved, "-n", steps_left, *_flags(manager, *REPEATED_FLAGS))


def _flags(manager: ExperimentManager, *names: str) -> Iterator[object]:
    """Those of ``REPEATED_FLAGS`` that the run was given."""
    for name in names:
        value = getattr(manager.args, name, REPEATED_FLAGS[name])
        if value != REPEATED_FLAGS[name]:
            yield "--" + name.replace("_", "-")
            if value is not True:
                yield from value if isinstance(value, list) else [value]


def _zoo_command(manager: ExperimentManager, script: str, *arguments: object) -> str:
    return python_command(f"rl_zoo3.{script}", "--algo", manager.algo, "--env", manager.env_name.gym_id, *arguments)
