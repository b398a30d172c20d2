"""Filming an agent."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_banana import checks
from sb3_banana.agents.environment import open_env
from sb3_banana.agents.models import ModelSource, load_model
from sb3_banana.analysis.playback import Moment, play_episodes
from sb3_banana.analysis.video import check_gif_length, write_video
from sb3_banana.envs.banana import BananaEnv
from sb3_banana.progress import showing_progress
from sb3_banana.sim.scene import EPISODE_STEPS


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
    with open_env(agent, env, env_id, given) as env:
        moments = play_episodes(agent, env, episodes, seed, epsilon, steps)
        fps, count = speed * frame_rate(env), count_frames(env, episodes, steps)
        return record_moments(moments, path, fps, count, progress_bar)


def record_moments(
    moments: Iterable[Moment], path: str | Path, fps: float, count: int | None, progress_bar: bool
) -> list[float]:
    """Draw ``count`` moments, or an unknown number, into a video. Return the score of each episode."""
    if count is not None and Path(path).suffix.lower() == ".gif":
        check_gif_length(count)
    scores = []

    def frames() -> Iterator[Any]:
        with showing_progress(count or 0, "Recording", show=progress_bar and count is not None) as bar:
            for moment in moments:
                scores.extend([moment.score] if moment.last else [])
                yield moment.draw()
                bar.update()

    write_video(frames(), path, fps)
    return scores


def frame_rate(env: gym.Env) -> float:
    return env.metadata.get("render_fps", 30)


def count_frames(env: gym.Env, episodes: int, steps: int | None) -> int | None:
    """None where an episode's length is not known beforehand."""
    if not isinstance(env.unwrapped, BananaEnv) or env.unwrapped.backend not in ("simulator", "api4"):
        return None
    limits = (steps, env.spec and env.spec.max_episode_steps, EPISODE_STEPS)
    return episodes * (1 + min(limit for limit in limits if isinstance(limit, int)))
