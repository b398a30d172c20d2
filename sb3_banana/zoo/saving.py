"""What a run saves into its folder while it goes on, and at its end."""

import json
import pickle
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.files import atomic_write

CHECKPOINT_SECONDS = 15


def save_model(model: BaseAlgorithm, path: Path, folder: RunFolder) -> None:
    """Save the model and the statistics that ``-i`` loads with it. A kill leaves the previous files whole."""
    with atomic_write(path) as file:
        model.save(file)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        with atomic_write(folder.statistics) as file:
            pickle.dump(normalizer, file)


def save_replay_buffer(model: BaseAlgorithm, folder: RunFolder) -> None:
    if isinstance(model, OffPolicyAlgorithm):
        with atomic_write(folder.replay_buffer) as file:
            model.save_replay_buffer(file)


class SaveAlongTheWay(BaseCallback):
    """Keeps a recent checkpoint for a run that is killed, and the model at the moment that it solves its task.

    :param buffer_freq: Steps of the vectorized environment between saves of the replay buffer. 0 is never.
    """

    def __init__(self, folder: RunFolder, buffer_freq: int) -> None:
        super().__init__()
        self.folder, self.buffer_freq = folder, buffer_freq

    def _on_training_start(self) -> None:
        self.saved_at = time.monotonic()
        self.unsolved = self.model if isinstance(self.model, DoubleDQN) and not self.model.solved_episode else None

    def _on_step(self) -> bool:
        if time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS:
            self._try(save_model, self.model, self.folder.rolling_checkpoint, self.folder)
            self.saved_at = time.monotonic()
        if self.buffer_freq > 0 and self.n_calls % self.buffer_freq == 0:
            self._try(save_replay_buffer, self.model, self.folder)
        return True

    def _on_rollout_end(self) -> None:
        # The solving episode has been counted by now, and no gradient step has followed it yet.
        if self.unsolved is not None and (episode := self.unsolved.solved_episode) is not None:
            self.unsolved = None
            record = json.dumps({"episode": episode, "timesteps": self.model.num_timesteps})
            self._try(self.model.save, self.folder.solved_model)
            self._try(self.folder.solved_record.write_text, record + "\n")

    def _try(self, save: Callable[..., object], *arguments: object) -> None:
        try:
            save(*arguments)
        except OSError as error:  # a full disk, or on Windows a file that another program holds open
            warnings.warn(f"{error}. Training goes on.", stacklevel=1)
