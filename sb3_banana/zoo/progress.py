"""Following a run: a bar in a terminal or a notebook, and a line every 100 episodes in a pipe or a file."""

import sys
from collections import deque
from contextlib import ExitStack, redirect_stdout, suppress
from statistics import fmean
from typing import Literal

from rich.console import Console
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HumanOutputFormat
from tqdm import tqdm
from tqdm.contrib import DummyTqdmFile

from sb3_banana.solving import WINDOW

Display = Literal["bar", "lines"] | None
EPISODES_PER_LINE = 100
MOST_LINES = 100  # for tasks with a great many short episodes
BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining} {desc}"


def can_show_bar() -> bool:
    return sys.stdout is not None and (sys.stdout.isatty() or Console().is_jupyter)


class Progress(BaseCallback):
    """Counts a run's episodes and keeps their scores.

    :param display: What to show in place of SB3's tables. None shows nothing, and leaves the tables alone.
    """

    def __init__(self, display: Display) -> None:
        super().__init__()
        self.display = display
        self.episodes = 0
        self.scores: list[float] = []  # of this run's own episodes
        self.recent_scores: deque[float] = deque(maxlen=WINDOW)  # these go on from the run that -i continues
        self._bar: tqdm | None = None
        self._cleanup = ExitStack()

    def _on_training_start(self) -> None:
        self.episodes = self.model._episode_num
        self.recent_scores.extend(episode["r"] for episode in self.model.ep_info_buffer or ())
        self._first_step = self._steps_at_line = self.model.num_timesteps
        self._length = self.model._total_timesteps - self._first_step
        if self.display is not None:  # TensorBoard's writer stays, so it gets its points as often as with tables
            writers = self.logger.output_formats
            writers[:] = [writer for writer in writers if not isinstance(writer, HumanOutputFormat)]
        if self.display == "bar":
            bar = tqdm(total=self._length, file=sys.stdout, bar_format=BAR_FORMAT, dynamic_ncols=True, mininterval=0.5)
            self._bar = self._cleanup.enter_context(bar)
            self._cleanup.enter_context(redirect_stdout(DummyTqdmFile(sys.stdout)))  # prints go above the bar

    def _on_step(self) -> bool:
        for info in self.locals.get("infos", ()):
            if "episode" in info:
                self._on_episode_end(float(info["episode"]["r"]))
        if self.n_calls % 100 == 0:
            self._update_bar()
        return True

    def _on_episode_end(self, score: float) -> None:
        self.episodes += 1
        self.scores.append(score)
        self.recent_scores.append(score)
        is_due = self.episodes % EPISODES_PER_LINE == 0
        if self.display == "lines" and is_due and self.num_timesteps - self._steps_at_line >= self._length / MOST_LINES:
            self._steps_at_line = self.num_timesteps
            print(f"Step {self.num_timesteps:,} of {self.model._total_timesteps:,}: {self._status()}", flush=True)

    def _update_bar(self) -> None:
        if self._bar is not None:
            self._bar.set_description_str(self._status(), refresh=False)
            self._bar.update(min(self.model.num_timesteps - self._first_step, self._length) - self._bar.n)

    def _status(self) -> str:
        parts = [f"episode {self.episodes:,}"]
        if self.recent_scores:
            parts.append(f"mean of last {len(self.recent_scores)}: {fmean(self.recent_scores):.2f}")
        if hasattr(self.model, "exploration_rate"):
            parts.append(f"epsilon {self.model.exploration_rate:.3f}")
        return ", ".join(parts)

    def close(self) -> None:
        """End the bar. SB3 does not tell a callback when an error or a signal ends the training."""
        with suppress(OSError), self._cleanup:  # the terminal may be gone
            self._update_bar()
