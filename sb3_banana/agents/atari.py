"""Scoring Atari games as papers do."""

from typing import Any

import gymnasium as gym


class WholeGames(gym.Wrapper):
    """Makes an episode a whole Atari game, which pays its own score at the end.

    For training, SB3's ``AtariWrapper`` ends an episode at each lost life and clips the rewards. Published scores count
    whole games without clipping, and so do Zoo's evaluations.
    """

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.env.set_wrapper_attr("was_real_done", True)  # or a reset would go on with the game's next life
        start = self.env.reset(seed=seed, options=options)
        self._scores = self.env.get_wrapper_attr("episode_returns")  # the Monitor's list
        self._earlier_games = len(self._scores)
        return start

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        if (terminated or truncated) and len(self._scores) == self._earlier_games:
            observation, info = self.env.reset()
        over = len(self._scores) > self._earlier_games
        return observation, self._scores[-1] if over else 0.0, over and not truncated, over and truncated, info


def whole_games(env: gym.Env) -> gym.Env:
    """An Atari environment from ``make_env`` as ``WholeGames``, and any other as it is."""
    return WholeGames(env) if hasattr(env.unwrapped, "ale") and env.has_wrapper_attr("episode_returns") else env
