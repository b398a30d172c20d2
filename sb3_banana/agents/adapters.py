"""Giving a plain function or a torch module the ``predict`` of an SB3 model."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from torch import nn


class FunctionAgent:
    """A function from one observation, as the environment gives it, to an action."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def predict(self, observations: Any, **_: Any) -> tuple[np.ndarray, None]:
        """For a batch of one. The function may keep a history, so it sees one episode after another."""
        is_dict = isinstance(observations, dict)
        action = self.function({key: part[0] for key, part in observations.items()} if is_dict else observations[0])
        if isinstance(action, tuple) and len(action) == 2 and action[1] is None:  # it is some model's predict
            action = action[0]
        return np.asarray(action.detach().cpu() if isinstance(action, th.Tensor) else action)[None], None


class NetworkAgent:
    """A module from a batch of observations to Q-values. It takes the action with the highest."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._like = next(network.parameters(), th.zeros(0))  # for its device and type
        self._parts = list(network.modules())

    def check_fit(self, env: gym.Env) -> None:
        if not (
            isinstance(env.observation_space, gym.spaces.Box) and isinstance(env.action_space, gym.spaces.Discrete)
        ):
            raise ValueError("A module needs Box observations and Discrete actions. Pass a function that acts.")
        count = self.q_values(np.zeros((1, *env.observation_space.shape))).size
        if count != env.action_space.n:
            raise ValueError(f"The module returns {count} values, but the task has {env.action_space.n} actions.")

    def q_values(self, observations: Any) -> np.ndarray:
        """Computed in evaluation mode. The module is left in the mode that it had, since it may be in training."""
        training = [part for part in self._parts if part.training]
        if training:
            self.network.eval()
        try:
            with th.no_grad():
                values = self.network(th.as_tensor(observations).to(self._like))
        except RuntimeError as error:
            raise ValueError(f"The module cannot take a batch of shape {observations.shape}: {error}") from error
        finally:
            for part in training:
                part.training = True
        if not isinstance(values, th.Tensor):
            raise ValueError("The module must return one Q-value for each action. Or pass a function that acts.")
        return values.reshape(len(observations), -1).float().cpu().numpy()

    def predict(self, observations: Any, **_: Any) -> tuple[np.ndarray, None]:
        return self.q_values(observations).argmax(axis=1), None
