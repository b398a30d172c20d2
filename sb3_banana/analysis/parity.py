"""Playing the same seed and actions on a real player and on the simulator, to see where and how much they differ."""

import time
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_banana.agents import episodes
from sb3_banana.sim import scene

RAY_TOLERANCE = 1e-3  # 0.05 units of distance; rounding alone stays below 1e-5
FRAME_TOLERANCE = 10.0  # mean difference in levels of 255; JPEG alone makes 2 to 4
ACTION_SHARES = (0.55, 0.05, 0.2, 0.2)  # mostly forward, so that the agent meets bananas and walls
SLOT_NAMES = ("yellow flag", "wall flag", "blue flag", "miss flag", "distance")


@dataclass(frozen=True)
class Episode:
    """``observations[t]`` and ``rewards[t]`` follow step t. Step 0 is the reset, which pays nothing."""

    observations: np.ndarray
    rewards: np.ndarray
    reset_seconds: float
    step_seconds: float


@dataclass(frozen=True)
class Parity:
    """How a player's episode compares with the simulator's.

    :param gaps: For each step that both observed, the largest difference in any value (for frames, the mean one).
    :param parting_step: The first step at which they differ by more than the tolerance, or ``None``.
    :param parting: What differs there, in words.
    """

    gaps: np.ndarray
    parting_step: int | None
    parting: str


def random_actions(seed: int) -> list[int]:
    return np.random.default_rng(seed).choice(len(scene.Action), scene.EPISODE_STEPS, p=ACTION_SHARES).tolist()


def play(env: gym.Env[np.ndarray, Any], seed: int | None, actions: list[int]) -> Episode:
    start = time.perf_counter()
    episode = episodes.Episode(env, seed)
    observations, ready = [episode.observation], time.perf_counter()
    for action in takewhile(lambda _: not episode.over, actions):
        episode.step(action)
        observations.append(episode.observation)
    return Episode(np.array(observations), np.array([0, *episode.rewards]), ready - start, time.perf_counter() - ready)


def compare(player: Episode, simulator: Episode) -> Parity:
    steps = min(len(player.rewards), len(simulator.rewards)) - 1
    # The last observation is left out: a Udacity player never shows it.
    differences = np.abs(player.observations[:steps].astype(np.float32) - simulator.observations[:steps])
    is_camera = differences.ndim > 2
    gaps = differences.mean(axis=(1, 2, 3)) if is_camera else differences.max(axis=1)
    for step in range(steps + 1):
        if player.rewards[step] != simulator.rewards[step]:
            return Parity(gaps, step, _both("reward", player.rewards[step], simulator.rewards[step]))
        if step < steps and is_camera and gaps[step] > FRAME_TOLERANCE:
            return Parity(gaps, step, f"the frames differ by {gaps[step]:.1f} levels of 255 on average")
        if step < steps and not is_camera and gaps[step] > RAY_TOLERANCE:
            index = int(differences[step].argmax())
            values = player.observations[step, index], simulator.observations[step, index]
            return Parity(gaps, step, _both(value_name(index), *values))
    if len(player.rewards) != len(simulator.rewards):
        return Parity(
            gaps, steps, f"only the {'player' if len(player.rewards) == steps + 1 else 'simulator'} ends here"
        )
    return Parity(gaps, None, "")


def value_name(index: int) -> str:
    """What one of the 37 observed values means."""
    if index >= scene.RIGHT_SPEED_INDEX:
        return "rightward speed" if index == scene.RIGHT_SPEED_INDEX else "forward speed"
    ray, slot = divmod(index, scene.RAY_SLOTS)
    bearing = scene.RAY_BEARINGS[ray]
    direction = "ahead" if bearing == 0 else f"{abs(bearing):g} degrees {'right' if bearing > 0 else 'left'}"
    return f"{SLOT_NAMES[slot]} of the ray {direction}"


def _both(name: str, on_player: float, in_simulator: float) -> str:
    return f"{name} is {on_player:.4g} on the player and {in_simulator:.4g} in the simulator"
