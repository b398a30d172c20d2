"""Filming an agent."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_banana import checks
from sb3_banana.agents.environment import open_env
from sb3_banana.agents.models import ModelSource, load_model
from sb3_banana.analysis.playback import frame_rate, play_episodes
from sb3_banana.analysis.video import write_video
from sb3_banana.progress import showing_progress


def record_video(
    model: ModelSource,
    path: str | Path,
    episodes: int = 1,
    seed: int = 0,
    epsilon: float = 0.0,
    *,
    steps: int | None = None,
    speed: float = 1.0,
    env_id: str | None = None,
    env: gym.Env | None = None,
    trust: bool = False,
    progress_bar: bool = False,
    env_kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> list[float]:
    """Film an agent, with no need for a display, and return the score of each episode.

    The agent, its environment and ``trust`` are given as for ``evaluate``.

    :param path: An ``.mp4`` or a ``.gif``. A file already there is replaced once the new one is whole.
    :param seed: Given to the first reset.
    :param epsilon: The chance of a random action in place of the agent's.
    :param steps: Cuts each episode short.
    :param speed: Times real speed, from 0.1 to 5.
    """
    episodes, seed = checks.whole_number("episodes", episodes, 1), checks.whole_number("seed", seed, 0)
    steps = None if steps is None else checks.whole_number("steps", steps, 1)
    speed, agent = checks.number("speed", speed, 0.1, 5), load_model(model, trust=trust)
    given = ({"render_mode": "rgb_array"} if env is None else {}) | (env_kwargs or {}) | options
    scores = []

    def frames(env: gym.Env) -> Iterator[Any]:
        with showing_progress(episodes, "Recording", show=progress_bar) as bar:
            for moment in play_episodes(agent, env, episodes, seed, epsilon, steps):
                yield moment.draw()
                if moment.last:
                    scores.append(moment.score)
                    bar.update()

    with open_env(agent, env, env_id, given) as env:
        write_video(frames(env), path, speed * frame_rate(env))
    return scores
