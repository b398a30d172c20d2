"""A run's folder, and what is saved into it while the run goes on."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_banana.ddqn import DoubleDQN
from sb3_banana.files import atomic_write

WORKER_EXIT_SECONDS = 10


def claim_run_folder(proposed: str) -> str:
    """Make the folder ``NAME_N`` or, if another run has just taken it, the next free one. Return its path."""
    stem, _, number = proposed.rpartition("_")
    if not number.isdigit():  # with --uuid, the name is unique already
        return proposed
    Path(proposed).parent.mkdir(parents=True, exist_ok=True)
    for folder in (f"{stem}_{number}" for number in count(int(number))):
        with suppress(FileExistsError):
            Path(folder).mkdir()
            break
    return folder


def save_replay_buffer(model: Any, run_folder: Path) -> None:
    """Replace ``replay_buffer.pkl``, which Zoo's ``-i`` loads. A kill or a full disk leaves the previous one whole."""
    if hasattr(model, "save_replay_buffer"):
        with atomic_write(run_folder / "replay_buffer.pkl") as file:
            model.save_replay_buffer(file)


class SaveBufferAtCheckpoints(BaseCallback):
    """Keeps one replay buffer, that of the latest checkpoint.

    :param save_freq: Steps of the vectorized environment between checkpoints.
    """

    def __init__(self, run_folder: Path, save_freq: int) -> None:
        super().__init__()
        self.run_folder, self.save_freq = run_folder, save_freq

    def _on_step(self) -> bool:
        if self.n_calls % self.save_freq == 0:
            save_replay_buffer(self.model, self.run_folder)
        return True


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
            (self.run_folder / "solved.json").write_text(json.dumps(record) + "\n", encoding="utf-8")


def uses_subprocesses(env: Any) -> bool:
    return isinstance(env.unwrapped, SubprocVecEnv)


def close_without_hanging(env: Any) -> None:
    """``SubprocVecEnv.close`` waits for ever for the answers to a step that an error or a signal has cut short."""
    workers = env.unwrapped
    if uses_subprocesses(env) and not workers.closed:
        for remote in workers.remotes:
            with suppress(OSError):  # that worker is dead
                remote.send(("close", None))
        for process in workers.processes:
            process.join(WORKER_EXIT_SECONDS)
            process.kill()
        workers.closed = True
    env.close()
