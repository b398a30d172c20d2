"""An agent's episodes, picture by picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_banana import checks
from sb3_banana.agents.adapters import NetworkAgent
from sb3_banana.agents.episodes import Episode, play_together, step_limit
from sb3_banana.agents.models import ModelSource, load_model, playing_network, q_values
from sb3_banana.envs.banana import BananaEnv

SMALLEST_PICTURE = 400  # pixels; a frame of less than half this size is enlarged


@dataclass(frozen=True)
class Moment:
    """One state of an episode. Draw it before asking for the next, as the picture is of the environment as it is now.

    :param q_values: None for an agent that has none.
    :param episode: Counts from 1.
    :param last: Whether the episode is over, or cut off here.
    """

    env: gym.Env
    q_values: np.ndarray | None
    episode: int
    steps: int
    score: float
    last: bool

    def draw(self, notice: str = "") -> np.ndarray:
        base = self.env.unwrapped
        if isinstance(base, BananaEnv) and base.viewer is not None:
            return base.viewer.draw(self.q_values, notice)
        frame = np.asarray(self.env.render())  # other environments have no place for the Q-values
        if frame.dtype.kind in "bf":  # as MinAtar's, which go from 0 to 1
            frame = np.round(frame * (255 if frame.max() <= 1 else 1))
        zoom = max(SMALLEST_PICTURE // max(frame.shape[:2]), 1)
        frame = frame.astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)
        return np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3))


def play_episodes(
    model: ModelSource,
    env: gym.Env,
    episodes: int | None = 1,
    seed: int = 0,
    epsilon: float = 0.0,
    max_steps: int | None = None,
) -> Iterator[Moment]:
    """Yield every state, each episode's first and last included.

    :param env: From ``make_env(model, render_mode="rgb_array")``.
    :param episodes: None plays on for ever.
    :param seed: Given to the first reset.
    :param epsilon: The chance of a random action in place of the greedy one.
    :param max_steps: Cuts each episode off. The default is 10,000 for an environment that has no time limit.
    """
    if env.render_mode != "rgb_array" or "rgb_array" not in env.metadata.get("render_modes", ()):
        raise ValueError("There is nothing to show: the environment must draw itself, with render_mode='rgb_array'.")
    checks.number("epsilon", epsilon, 0, 1)
    agent, coin, max_steps = load_model(model), np.random.default_rng(seed), step_limit(env, max_steps)
    for number in count(1) if episodes is None else range(1, episodes + 1):
        episode = Episode(env, seed if number == 1 else None, max_steps)
        for steps, _ in enumerate(chain([None], play_together(agent, [episode], epsilon, [coin]))):
            yield Moment(env, _values_to_show(agent, episode.observation), number, steps, episode.score, episode.over)


def frame_rate(env: gym.Env) -> float:
    return env.metadata.get("render_fps", 30)


def _values_to_show(agent: Any, observation: Any) -> np.ndarray | None:
    if isinstance(agent, NetworkAgent):
        return agent.q_values(observation[None])[0]
    return q_values(agent, observation) if hasattr(agent, "policy") and playing_network(agent) is not None else None
