"""Saving a Zoo run when it solves its task, fails or is stopped."""

import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.saving import read_settings, unpickle

WORKER_EXIT_SECONDS = 10


class SaveWhenSolved(BaseCallback):
    """Saves ``solved.zip`` and ``solved.json`` at the moment that the model solves its task."""

    model: DoubleDQN

    def __init__(self, run_folder: Path) -> None:
        super().__init__()
        self.run_folder = run_folder

    def _on_training_start(self) -> None:
        self.waiting = self.model.solved_episode is None

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        # The solving episode has been counted by now, and no gradient step has followed it yet.
        if self.waiting and self.model.solved_episode is not None:
            self.waiting = False
            self.model.save(self.run_folder / "solved.zip")
            record = {"episode": self.model.solved_episode, "timesteps": self.model.num_timesteps}
            (self.run_folder / "solved.json").write_text(json.dumps(record) + "\n")


@contextmanager
def saving_on_failure(model: BaseAlgorithm, save: Callable[[], None]) -> Iterator[None]:
    """Call ``save`` if an error or SIGTERM ends the training. Ctrl-C is left to Zoo, which saves on it."""
    steps_before = model.num_timesteps
    try:
        with exit_on_sigterm():
            yield
    except (Exception, SystemExit) as failure:
        if model.num_timesteps != steps_before:
            save()
        if isinstance(failure, EOFError | ConnectionError) and _subprocess_envs(model.env):
            raise SystemExit("An environment's process has died. If it could say why, its error is above.") from failure
        raise


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only that one may handle signals
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _subprocess_envs(env: Any) -> SubprocVecEnv | None:
    return env.unwrapped if isinstance(env.unwrapped, SubprocVecEnv) else None


def close_without_hanging(env: Any) -> None:
    """``SubprocVecEnv.close`` waits for ever for the answers to a step that an error or a signal has cut short."""
    workers = _subprocess_envs(env)
    if workers is not None and not workers.closed:
        for remote in workers.remotes:
            with suppress(OSError):  # that worker is dead
                remote.send(("close", None))
        for process in workers.processes:
            process.join(WORKER_EXIT_SECONDS)
            process.kill()
        workers.closed = True
    env.close()


def changed_settings(saved_model: str, model: DoubleDQN, entry: dict[str, Any]) -> Iterator[str]:
    """A line for each saved setting that Zoo has overwritten with the YAML's."""
    saved = read_settings(saved_model)
    for name in sorted(saved.keys() & {*entry, "n_envs"} - {"env_kwargs", "policy_kwargs"}):
        before, now = _format_setting(unpickle(saved, name)), _format_setting(getattr(model, name))
        if before != now:
            yield f"Continuing with a changed setting: {name} was {before}, and is now {now}"


def _format_setting(value: Any) -> str:
    if isinstance(value, TrainFreq):
        return f"every {value.frequency} {value.unit.value}s"
    if callable(value) and not isinstance(value, type):  # a schedule
        return repr(value(1.0)) if value(1.0) == value(0.0) else f"{value(1.0)} falling to {value(0.0)}"
    return repr(value)
