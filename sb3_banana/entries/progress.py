"""Following a run: a bar in a terminal or a notebook, and a line every 100 episodes in a pipe or a file."""

from contextlib import ExitStack, suppress
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HumanOutputFormat
from tqdm import tqdm

from sb3_banana.progress import can_show_bar, showing_progress
from sb3_banana.solving import SolveTracker

EPISODES_PER_LINE = 100
MOST_LINES = 100  # for tasks with a great many short episodes
SHORT_CALL = 10_000  # steps. People call learn() in loops with this many or fewer, and would get a bar each time.


class Progress(BaseCallback):
    """Counts a run's episodes and follows their scores.

    :param threshold: The mean score that solves the task, if it has one.
    :param replaces_tables: Hide SB3's tables, and print lines if there is no bar.
    :param shows_bar: Show a bar, if this is a terminal or a notebook.
    """

    def __init__(self, threshold: float | None, replaces_tables: bool, shows_bar: bool) -> None:
        super().__init__()
        self.replaces_tables, self.shows_bar = replaces_tables, shows_bar
        self.episodes = self.earlier_episodes = 0  # both go on from the run that -i continues, as the scores do
        self.tracker = SolveTracker(threshold)
        self._bar: tqdm | None = None
        self._cleanup = ExitStack()

    def _on_training_start(self) -> None:
        self.episodes = self.earlier_episodes = self.model._episode_num
        self.tracker.recent_scores.extend(episode["r"] for episode in self.model.ep_info_buffer or ())
        self._first_step = self._steps_at_line = self.model.num_timesteps
        self._length = self.model._total_timesteps - self._first_step
        if self.replaces_tables:  # TensorBoard's writer stays, so it gets its points as often as with tables
            writers = self.logger.output_formats
            writers[:] = [writer for writer in writers if not isinstance(writer, HumanOutputFormat)]
        if self.shows_bar and can_show_bar():
            self._bar = self._cleanup.enter_context(showing_progress(self._length, keep=True))

    def _on_step(self) -> bool:
        for info in self.locals.get("infos", ()):
            if "episode" in info:
                self._on_episode_end(float(info["episode"]["r"]))
        if self.n_calls % 100 == 0:
            self._update_bar()
        return True

    def _on_episode_end(self, score: float) -> None:
        self.episodes += 1
        self.tracker.add(score, self.episodes)
        is_due = self.replaces_tables and self._bar is None and self.episodes % EPISODES_PER_LINE == 0
        if is_due and self.num_timesteps - self._steps_at_line >= self._length / MOST_LINES:
            self._steps_at_line = self.num_timesteps
            print(f"Step {self.num_timesteps:,} of {self.model._total_timesteps:,}: {self._status()}", flush=True)

    def _update_bar(self) -> None:
        if self._bar is not None:
            self._bar.set_description_str(self._status(), refresh=False)
            self._bar.update(min(self.model.num_timesteps - self._first_step, self._length) - self._bar.n)

    def _status(self) -> str:
        parts = [f"episode {self.episodes:,}"]
        if scores := self.tracker.recent_scores:
            parts.append(f"mean of last {len(scores)}: {fmean(scores):.2f}")
        if hasattr(self.model, "exploration_rate"):
            parts.append(f"epsilon {self.model.exploration_rate:.3f}")
        return ", ".join(parts)

    def _on_training_end(self) -> None:
        self.close()

    def close(self) -> None:
        """End the bar. SB3 does not tell a callback when an error or a signal ends the training."""
        with suppress(OSError), self._cleanup:  # the terminal may be gone
            self._update_bar()
        self._bar = None


def bar_for_long_call(total_timesteps: int) -> Progress | None:
    """The ``progress`` of a model from ``make_model``."""
    is_shown = total_timesteps > SHORT_CALL and can_show_bar()
    return Progress(None, replaces_tables=False, shows_bar=True) if is_shown else None
