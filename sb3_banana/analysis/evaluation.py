"""Scoring an agent over many episodes."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from rich.console import Console
from rich.progress import track

from sb3_banana import checks
from sb3_banana.agents.environment import make_env
from sb3_banana.agents.models import ModelSource, load_model
from sb3_banana.analysis.episodes import Episode, play_together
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
    episodes = checks.whole_number("episodes", checks.number("episodes", episodes, 1, MAX_EPISODES), 1)
    seed, epsilon = checks.whole_number("seed", seed, 0), checks.number("epsilon", epsilon, 0, 1)
    agent = load_model(model)
    draws = (np.random.SeedSequence(seed).generate_state(episodes) >> 1).tolist()  # players take 31 bits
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
        more = range(min(batch, episodes) - 1)
        envs = [first, *(open_envs.enter_context(make_env(agent, env_id, **env_kwargs)) for _ in more)]
        console = Console(stderr=True)
        hidden = not (progress_bar and (console.is_terminal or console.is_jupyter))
        scores, counts = [], []
        for start in track(range(0, episodes, batch), "Evaluating", console=console, transient=True, disable=hidden):
            playing = list(map(Episode, envs, seeds[start : start + batch]))
            coins = list(map(np.random.default_rng, draws[start : start + batch]))
            list(play_together(agent, playing, epsilon, coins, batch))
            scores += [episode.score for episode in playing]
            counts += [episode.info for episode in playing]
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
        seed=seed,
        epsilon=epsilon,
        scores=scores,
        episode_seeds=seeds,
    )


def _batch_size(env: gym.Env) -> int:
    if env.render_mode == "human":
        return 1
    return _BATCH if len(env.observation_space.shape or ()) == 1 else _IMAGE_BATCH


def _mean_count(infos: list[dict[str, Any]], key: str) -> float | None:
    return float(np.mean([info[key] for info in infos])) if all(key in info for info in infos) else None
