"""Scoring an agent over many episodes."""

from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from rich.console import Console
from rich.progress import track

from sb3_banana.agents.environment import make_env
from sb3_banana.agents.models import ModelSource, load_model
from sb3_banana.analysis.statistics import t_interval

MAX_EPISODES = 1_000_000
# Simulated episodes that share a forward pass. Pictures gain little from a batch, and an unused row costs much.
_BATCH, _IMAGE_BATCH = 50, 5


@dataclass(frozen=True)
class Evaluation:
    """What ``evaluate`` found.

    :param mean: The mean score.
    :param interval: Its 95% interval, or None for a single episode.
    :param solved: Whether the mean reaches ``threshold``, or None if the task has none.
    :param yellow: Yellow bananas per episode, where the environment counts them. Likewise ``blue``.
    :param backend: ``"simulator"``, ``"api4"`` or ``"mlagents"``; None for other environments than ours.
    :param episode_seeds: What each episode was reset with. A real player is seeded for its first episode only.
    """

    mean: float
    interval: tuple[float, float] | None
    solved: bool | None
    threshold: float | None
    yellow: float | None
    blue: float | None
    env_id: str
    backend: str | None
    seed: int
    epsilon: float
    scores: list[float]
    episode_seeds: list[int | None]


@dataclass
class _Episode:
    env: gym.Env
    observation: Any
    coin: np.random.Generator
    score: float = 0.0
    last_info: dict[str, Any] | None = None  # set when the episode ends


def evaluate(
    model: ModelSource,
    episodes: int = 100,
    seed: int = 0,
    epsilon: float = 0.0,
    *,
    env_id: str | None = None,
    progress_bar: bool = False,
    **env_kwargs: Any,
) -> Evaluation:
    """Play whole episodes and report their scores. A longer evaluation starts with the episodes of a shorter one.

    :param model: A model, a zip, a Zoo run folder or the name of a shipped agent.
    :param seed: Picks the episodes. Different seeds give unrelated ones.
    :param epsilon: The chance of a random action in place of the greedy one.
    :param env_id: The environment, for a model that does not name it.
    :param env_kwargs: Options for the environment, such as ``executable``.
    """
    _check_arguments(episodes, seed, epsilon)
    agent = load_model(model)
    draws = (np.random.SeedSequence(int(seed)).generate_state(episodes) >> 1).tolist()  # players take 31 bits
    with ExitStack() as open_envs:
        first = open_envs.enter_context(make_env(agent, env_id, **env_kwargs))
        backend = getattr(first.unwrapped, "backend", None)
        seeds: list[int | None] = list(draws)
        if backend in ("api4", "mlagents"):  # a new seed would mean launching the player again
            seeds[1:] = [None] * (episodes - 1)
        batch = _batch_size(first) if backend == "simulator" else 1
        if batch == _BATCH:  # threads gain nothing on small products, and crawl when a training shares the cores
            open_envs.callback(th.set_num_threads, th.get_num_threads())
            th.set_num_threads(1)
        envs = [first]
        envs += [
            open_envs.enter_context(make_env(agent, env_id, **env_kwargs)) for _ in range(min(batch, episodes) - 1)
        ]
        console = Console(stderr=True)
        hidden = not (progress_bar and (console.is_terminal or console.is_jupyter))
        scores, counts = [], []
        for start in track(range(0, episodes, batch), "Evaluating", console=console, transient=True, disable=hidden):
            playing = [
                _Episode(env, env.reset(seed=seeds[index])[0], np.random.default_rng(draws[index]))
                for env, index in zip(envs, range(start, episodes), strict=False)
            ]
            _play(agent, playing, batch, epsilon)
            scores += [episode.score for episode in playing]
            counts += [episode.last_info or {} for episode in playing]
    spec = first.unwrapped.spec
    assert spec is not None
    mean = float(np.mean(scores))
    threshold = spec.reward_threshold if getattr(first.unwrapped, "is_banana", True) else None
    return Evaluation(
        mean=mean,
        interval=t_interval(scores),
        solved=None if threshold is None else mean >= threshold,
        threshold=threshold,
        yellow=_mean_count(counts, "yellow"),
        blue=_mean_count(counts, "blue"),
        env_id=spec.id,
        backend=backend,
        seed=int(seed),
        epsilon=float(epsilon),
        scores=scores,
        episode_seeds=seeds,
    )


def _check_arguments(episodes: Any, seed: Any, epsilon: Any) -> None:
    if not (isinstance(episodes, Integral) and 1 <= int(episodes) <= MAX_EPISODES):
        raise ValueError(f"episodes must be a whole number from 1 to {MAX_EPISODES:,}, not {episodes!r}.")
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    if not (isinstance(epsilon, Real) and 0 <= float(epsilon) <= 1):
        raise ValueError(f"epsilon must be from 0 to 1, not {epsilon!r}.")


def _batch_size(env: gym.Env) -> int:
    if env.render_mode == "human":
        return 1
    return _BATCH if len(env.observation_space.shape or ()) == 1 else _IMAGE_BATCH


def _play(model: Any, episodes: list[_Episode], batch: int, epsilon: float) -> None:
    # Rounding in a matrix product depends on its shape, and one flipped action changes an episode.
    # So the batch is always filled up, and a score does not depend on how many episodes were asked for.
    rows = episodes + episodes[:1] * (batch - len(episodes))
    space = model.action_space
    while any(episode.last_info is None for episode in episodes):
        actions, _ = model.policy.predict(_stack([row.observation for row in rows]), deterministic=True)
        for episode, action in zip(episodes, actions.tolist(), strict=False):
            if episode.last_info is not None:
                continue
            if epsilon and episode.coin.random() < epsilon:
                action = int(space.start + episode.coin.integers(space.n))
            episode.observation, reward, terminated, truncated, info = episode.env.step(action)
            episode.score += float(reward)
            if terminated or truncated:
                episode.last_info = info


def _stack(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
    return np.array(observations)


def _mean_count(infos: list[dict[str, Any]], key: str) -> float | None:
    return float(np.mean([info[key] for info in infos])) if all(key in info for info in infos) else None
