"""An agent's episodes, picture by picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_banana.agents.models import q_values
from sb3_banana.envs.banana import BananaEnv


@dataclass(frozen=True)
class Moment:
    """One state of an episode. Draw it before asking for the next, as the picture is of the environment as it is now.

    :param episode: Counts from 1.
    :param last: Whether the episode is over, or cut off here.
    """

    env: gym.Env
    q_values: np.ndarray
    episode: int
    steps: int
    score: float
    last: bool

    def draw(self, notice: str = "") -> np.ndarray:
        base = self.env.unwrapped
        if isinstance(base, BananaEnv) and base.viewer is not None:
            return base.viewer.draw(self.q_values, notice)
        return np.asarray(self.env.render())  # other environments have no place for the Q-values


def play_episodes(
    model: Any,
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
    :param max_steps: Cuts each episode short.
    """
    if env.render_mode != "rgb_array" or "rgb_array" not in env.metadata.get("render_modes", ()):
        raise ValueError("There is nothing to show: the environment must draw itself, with render_mode='rgb_array'.")
    if not 0 <= epsilon <= 1:
        raise ValueError(f"epsilon must be from 0 to 1, not {epsilon!r}.")
    coin = np.random.default_rng(seed)
    for episode in count(1) if episodes is None else range(1, episodes + 1):
        observation, _ = env.reset(seed=seed if episode == 1 else None)
        score, over = 0.0, False
        for steps in count():
            values = q_values(model, observation)
            moment = Moment(env, values, episode, steps, score, last=over or steps == max_steps)
            yield moment
            if moment.last:
                break
            action = coin.integers(len(values)) if coin.random() < epsilon else values.argmax()
            observation, reward, terminated, truncated, _ = env.step(int(action))
            score, over = score + float(reward), terminated or truncated
