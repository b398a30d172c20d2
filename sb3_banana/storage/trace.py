"""A digest of the first steps that training takes after a reset, by which a rebuilt task is checked."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

STEPS, SUMS = 64, 16  # an observation of any size is kept as SUMS weighted sums
# Another machine rounds differently. That may also flip a sensor for a step, so a few observations may differ.
TOLERANCE, ODD_SHARE = 2e-4, 0.1


@dataclass
class Trace:
    """What the first environment of a ``VecEnv`` did.

    :param seed: That of the reset. Without one, ``generator`` holds the state of the task's ``np_random`` before it.
    :param statistics: Each wrapper's name and ``Layer.numbers`` before the reset.
    :param rows: For the reset and each step: the reward, whether the episode ended, the sums, and their sizes.
    """

    seed: int | None
    generator: Any = None
    statistics: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rows: Any = field(default_factory=lambda: np.zeros((0, 2 + 2 * SUMS), np.float32))

    def add(self, observations: Any, reward: float = 0.0, is_over: bool = False) -> None:
        parts = observations if isinstance(observations, dict) else {"": observations}
        values = np.concatenate([np.ravel(parts[key][0]) for key in sorted(parts)] + [np.zeros(SUMS)])
        values = values[: len(values) // SUMS * SUMS].reshape(-1, SUMS)
        weights = np.cos(np.arange(len(values)) ** 2)  # irregular, so that it counts where in a picture a thing is
        row = [reward, is_over, *(weights @ values), *np.abs(values).sum(axis=0)]
        self.rows = np.vstack([self.rows, row], dtype=np.float32)

    def difference(self, other: "Trace", counts_rewards: bool = True) -> str | None:
        """What ``other`` did differently, in words."""
        if len(other.rows) != len(self.rows):
            return f"it fails at step {min(len(self.rows), len(other.rows))}"
        mine, sizes = self.rows[:, : 2 + SUMS], np.abs(self.rows).max(axis=0, initial=0)
        allowed = TOLERANCE * np.delete(sizes, slice(2, 2 + SUMS)) + 1e-6
        is_off = ~np.isclose(mine, other.rows[:, : 2 + SUMS], rtol=0, atol=allowed, equal_nan=True)
        odd = is_off[:, 2:].any(axis=1)
        for what, steps in (
            ("observations differ", odd & (odd.sum() > ODD_SHARE * len(odd))),
            ("episodes end differently", is_off[:, 1]),
            ("rewards differ", is_off[:, 0] & counts_rewards),
        ):
            if steps.any():
                return f"its {what} from step {steps.argmax()}"
        return None

    def replay(self, env: gym.Env) -> "Trace":
        """What ``env`` does from the same start, under the same actions. The result ends where ``env`` fails."""
        if is_real_player(env):  # it is never stepped for a check, and so shows no difference
            return self
        envs, again = DummyVecEnv([lambda: env]), Trace(self.seed)
        with suppress(Exception):  # in another task, an action may be illegal
            if self.seed is None:
                env.unwrapped.np_random.bit_generator.state = self.generator
            else:
                envs.seed(self.seed)
                if env.has_wrapper_attr("was_real_done"):  # or an Atari game would go on with its next life
                    env.set_wrapper_attr("was_real_done", True)
            again.add(envs.reset())
            for action in self.actions[: len(self.rows) - 1]:
                observations, rewards, dones, _ = envs.step(np.array([action]))
                again.add(observations, rewards[0], dones[0])
        return again


def is_real_player(env: gym.Env) -> bool:
    task: Any = env.unwrapped
    return hasattr(task, "machine_options") and task.backend != "simulator"


class Recorder:
    """Stands in for three methods of ``env`` from its next reset until ``trace`` is full, and then costs nothing."""

    METHODS = ("reset", "step_async", "step_wait")

    def __init__(self, env: VecEnv, trace: Trace) -> None:
        self.env, self.trace = env, trace
        patches = (vars(env)[name] for name in vars(env).keys() & self.METHODS)
        if all(isinstance(getattr(patch, "__self__", None), Recorder) for patch in patches):  # a user's patch stays
            vars(env).update({name: getattr(self, name) for name in self.METHODS})

    def reset(self) -> Any:
        observations = type(self.env).reset(self.env)
        self._add(observations)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self.trace.actions.append(np.asarray(actions[0]).tolist())
        type(self.env).step_async(self.env, actions)

    def step_wait(self) -> Any:
        observations, rewards, dones, _ = result = type(self.env).step_wait(self.env)
        self._add(observations, rewards[0], dones[0])
        return result

    def _add(self, *step: Any) -> None:
        count = len(self.trace.rows)
        with suppress(Exception):  # what we want to know must not stop a run
            if count == len(self.trace.actions):  # or else this is a second reset
                self.trace.add(*step)
        for name in self.METHODS if count in (len(self.trace.rows), STEPS) else ():
            vars(self.env).pop(name, None)
