"""The closing summary of a run: what it achieved, where it is, and which commands to try next."""

import json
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
from sb3_banana.analysis.verdict import FEWEST_EPISODES, Verdict
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.entries.progress import Progress
from sb3_banana.files import atomic_write
from sb3_banana.solving import WINDOW
from sb3_banana.storage.secrets import masked
from sb3_banana.zoo.commands import flags_to_play, python_command

GREEDY_EPISODES = 100
MOST_SECONDS = 50  # for all of them. A slow task gets fewer.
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
    """Score the model that a run has saved, and print the summary unless the run is quiet.

    :param stopped: Whether a signal or an error ended the run.
    """
    run = Path(manager.save_path)
    saved, backend = RunFolder(run).final_model, getattr(manager.args, "backend", None)
    is_scored = not stopped and manager.eval_freq > 0 and backend in (None, "simulator")
    if manager.verbose == 0:
        if is_scored:
            _score_saved_agent(RunFolder(run), manager.eval_env_kwargs)
        return
    ending = "Stopped" if stopped else "Finished"
    print(f"\n{ending} at step {model.num_timesteps:,}, after {progress.episodes:,} episodes.")
    if (threshold := progress.tracker.threshold) is not None:
        # Our models remember a solve from before -i.
        episode = model.solved_episode if isinstance(model, DoubleDQN) else progress.tracker.episode
        when = f"at episode {episode:,}" if episode else "not yet"
        _print_row("Solved", f"{when} (the mark is a mean of {threshold:g} over {WINDOW} training episodes)")
    if scores := progress.tracker.recent_scores:
        _print_row("Training score", f"{fmean(scores):.2f} (mean of the last {len(scores)} episodes)")
    verdict = None
    if is_scored:
        score, verdict = _score_saved_agent(RunFolder(run), manager.eval_env_kwargs)
        _print_row("Saved agent", score)
    if verdict is not None:
        _print_row("Verdict", verdict.text)
    if backend is not None:
        _print_row("Back end", backend if backend == "simulator" else f"real player ({backend})")
    _print_row("Time", str(timedelta(seconds=round(seconds))))
    _print_row("Folder", str(run))
    print()
    executable = manager.env_kwargs.get("executable") if backend else None
    player = (["--executable", executable] if executable else []) + flags_to_play(RunFolder(run))
    _print_row("Watch", python_command("sb3_banana", "watch", run, *player))
    _print_row("Evaluate", python_command("sb3_banana", "evaluate", run, *player))
    if progress.episodes > progress.earlier_episodes:
        _print_row("Plot", python_command("sb3_banana", "plot", run, "-o", run / "scores.png"))
    steps = model._total_timesteps - model.num_timesteps if stopped else model.num_timesteps
    if steps > 0 and (stopped or (verdict is not None and "rising" in verdict.causes)):
        flags = ["--algo", manager.algo, "--env", manager.env_name.gym_id, "-i", saved, "-n", steps]
        _print_row("Continue", python_command("rl_zoo3.train", *flags, *_repeated_flags(manager.args)))


def _print_row(label: str, text: str) -> None:
    print(f"{label + ':':16}{text}", flush=True)


def _score_saved_agent(run: RunFolder, options: dict[str, Any]) -> tuple[str, Verdict | None]:
    """Store its score for ``plot``, and return that in words.

    :param options: Those of the run's evaluations. The zip lacks the secret ones, and any choice of back end.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # training has already given those about the environment
            agent = load_model(run.final_model, trust=True)
            with rebuild_env(agent, None, options) as env:  # a greedy episode can be far longer than those of training
                start, longest = time.monotonic(), MOST_SECONDS / FEWEST_EPISODES
                if not all(time.monotonic() - start < longest for _ in play_together(agent, [Episode(env, seed=0)])):
                    return "not evaluated, since that would be slow", None
            count = GREEDY_EPISODES if (time.monotonic() - start) * GREEDY_EPISODES < MOST_SECONDS else FEWEST_EPISODES
            result = evaluate(agent, count, env_kwargs=options, verdict=count >= FEWEST_EPISODES)
        stored = {"saved_score": result.mean, "episodes": count}
        with atomic_write(run.final_score) as file:
            random = {"random_score": result.verdict.random_score} if result.verdict else {}
            file.write(json.dumps(stored | random).encode())
    except Exception as error:  # the run itself has succeeded
        return f"not evaluated: {masked(str(error))}", None
    return f"{result.mean:.2f} (mean of {count} greedy episodes)", result.verdict


def _repeated_flags(args: Namespace) -> Iterator[object]:
    for name, default in REPEATED_FLAGS.items():
        if (value := getattr(args, name, default)) != default:
            yield "--" + name.replace("_", "-")
            if value is not True:
                yield from value if isinstance(value, list) else [value]
