"""Small environments and models for the algorithm's tests."""

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.logger import Logger


class Scripted(gym.Env):
    """Episodes of one length, whose scores are given. Observations count the steps."""

    def __init__(self, length=5, scores=(0.0,), threshold=None, observation_space=None, terminates=False):
        self.observation_space = observation_space or spaces.Box(-1e6, 1e6, (2,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.spec = EnvSpec("Scripted-v0", reward_threshold=threshold)
        self.length, self.scores, self.terminates = length, scores, terminates
        self.plain = observation_space is None
        self.episode, self.steps = -1, 0

    def observe(self):
        return np.array([self.episode, self.steps], np.float32) if self.plain else self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.episode, self.steps = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == self.length
        reward = self.scores[min(self.episode, len(self.scores) - 1)] if over else 0.0
        return self.observe(), reward, over and self.terminates, over and not self.terminates, {}


def silenced(model):
    """``train`` needs a logger, which only ``learn`` would otherwise make."""
    model.set_logger(Logger(None, []))
    return model


def learned_state(model):
    """Online weights, target weights and Adam's state."""
    adam = [value for state in model.policy.optimizer.state.values() for _, value in sorted(state.items())]
    return [tensor.detach().clone() for tensor in (*model.q_net.parameters(), *model.q_net_target.parameters(), *adam)]


def assert_same_state(first, second, exactly=False):
    tolerance = {"rtol": 0, "atol": 0} if exactly else {"rtol": 1e-3, "atol": 2e-6}
    th.testing.assert_close(learned_state(first), learned_state(second), **tolerance)


def assert_paths_agree(fast, slow, path="fused"):
    """``fast`` ran on a path whose description contains ``path``, ``slow`` in torch, and both learned the same."""
    assert fast._engine.path == path if path == "fused" else path in fast._engine.path
    assert slow._engine.path == "torch (fused=False)"
    assert_same_state(fast, slow)
