"""Scoring an agent over many episodes."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from rich.console import Console
from rich.progress import track

from sb3_banana import checks
from sb3_banana.agents.atari import whole_games
from sb3_banana.agents.environment import make_env
from sb3_banana.agents.episodes import Episode, one_thread, play_together
from sb3_banana.agents.models import ModelSource, has_own_predict, load_model
from sb3_banana.agents.pretrained import pretrained_names
from sb3_banana.agents.zoo_files import finished_seeds
from sb3_banana.analysis.statistics import t_interval
from sb3_banana.analysis.values import ValueRecorder, has_q_values
from sb3_banana.sim.world import World

MAX_EPISODES = 1_000_000
# How many simulated episodes share a forward pass. Images gain little from a batch, and make unused rows costly.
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
    :param predicted_value: With ``values=True``, the mean over all visited states of the highest Q-value.
    :param discounted_return: Likewise, the mean of the discounted return that followed those states.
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
    scores: list[float] = field(repr=False)
    episode_seeds: list[int | None] = field(repr=False)
    predicted_value: float | None = None
    discounted_return: float | None = None


@dataclass(frozen=True, kw_only=True)
class SweepEvaluation(Evaluation):
    """The means over a sweep's seeds, which all play the same episodes. ``interval`` is over the seeds' mean scores.

    :param runs: The evaluation of each training seed. ``scores`` lists their episodes one run after another.
    """

    runs: dict[int, Evaluation]


def evaluate(
    model: ModelSource,
    episodes: int = 100,
    seed: int = 0,
    epsilon: float = 0.0,
    *,
    env_id: str | None = None,
    values: bool = False,
    progress_bar: bool = False,
    **env_kwargs: Any,
) -> Evaluation:
    """Play whole episodes and report their scores. A longer evaluation starts with the episodes of a shorter one.

    :param model: A function from an observation to an action, a torch module that returns Q-values, or any SB3 model.
        Or else a zip, a Zoo run folder, a course checkpoint or the name of a shipped agent. The folder of a sweep with
        several finished seeds gives a ``SweepEvaluation``.
    :param seed: Picks the episodes. Different seeds give unrelated ones.
    :param epsilon: The chance of a random action in place of the agent's.
    :param env_id: The environment, for a model that does not name it. A function or a module plays ``Banana-v0``.
    :param values: Also compare the model's Q-values with the discounted returns that follow.
    :param env_kwargs: Options for the environment, such as ``executable``.
    """
    episodes = checks.whole_number("episodes", episodes, 1, MAX_EPISODES)
    seed, epsilon = checks.whole_number("seed", seed, 0), checks.number("epsilon", epsilon, 0, 1)
    score = partial(_evaluate_agent, episodes, seed, epsilon, env_id, values, progress_bar, env_kwargs)
    folders = finished_seeds(Path(model)) if isinstance(model, str | Path) and model not in pretrained_names() else {}
    if len(folders) > 1:
        return _over_seeds({number: score(load_model(folder)) for number, folder in folders.items()})
    return score(load_model(next(iter(folders.values()), model)))


def _evaluate_agent(
    count: int,
    seed: int,
    epsilon: float,
    env_id: str | None,
    values: bool,
    progress_bar: bool,
    env_kwargs: dict[str, Any],
    agent: Any,
) -> Evaluation:
    if values and not has_q_values(agent):
        raise ValueError("Value estimates need a DQN-like SB3 model. If it is loaded, it must not use VecNormalize.")
    recorder = ValueRecorder(agent) if values else None
    draws = (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()  # players take 31 bits
    with ExitStack() as open_envs:

        def open_env() -> gym.Env:
            env = open_envs.enter_context(make_env(agent, env_id, **env_kwargs))
            return whole_games(env if recorder is None else _Recorded(env, recorder))

        first = open_env()
        backend = getattr(first.unwrapped, "backend", None)
        seeds: list[int | None] = list(draws)
        if backend in ("api4", "mlagents"):  # a new seed would mean launching the player again
            seeds[1:] = [None] * (count - 1)
        is_vector = len(first.observation_space.shape or ()) == 1
        can_batch = backend == "simulator" and first.render_mode != "human" and not has_own_predict(agent)
        batch = (_BATCH if is_vector else _IMAGE_BATCH) if can_batch else 1
        if is_vector:
            open_envs.enter_context(one_thread())
        envs = [first, *(open_env() for _ in range(min(batch, count) - 1))]
        console = Console(stderr=True)
        hidden = not (progress_bar and (console.is_terminal or console.is_jupyter))
        scores, bananas = [], []
        for start in track(range(0, count, batch), "Evaluating", console=console, transient=True, disable=hidden):
            playing = list(map(Episode, envs, seeds[start : start + batch]))
            coins = list(map(np.random.default_rng, draws[start : start + batch]))
            list(play_together(agent, playing, epsilon, coins, batch))
            scores += [episode.score for episode in playing]
            bananas += [_bananas(episode) for episode in playing]
    spec = first.unwrapped.spec
    assert spec is not None
    mean = float(np.mean(scores))
    threshold = spec.reward_threshold if getattr(first.unwrapped, "is_banana", True) else None
    return Evaluation(
        mean=mean,
        interval=t_interval(scores),
        solved=None if threshold is None else mean >= threshold,
        threshold=threshold,
        yellow=_mean(yellow for yellow, _ in bananas),
        blue=_mean(blue for _, blue in bananas),
        env_id=spec.id,
        backend=backend,
        seed=seed,
        epsilon=epsilon,
        scores=scores,
        episode_seeds=seeds,
        **({} if recorder is None else vars(recorder.estimate())),
    )


class _Recorded(gym.Wrapper):
    """Shows each step to a ``ValueRecorder``, with the rewards and the episode ends that the model learned from."""

    def __init__(self, env: gym.Env, recorder: ValueRecorder) -> None:
        super().__init__(env)
        self._recorder = recorder

    def reset(self, **options: Any) -> Any:
        self._seen, info = self.env.reset(**options)
        return self._seen, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._recorder.add(self, self._seen, float(reward), terminated, truncated)
        self._seen = observation
        return observation, reward, terminated, truncated, info


def _bananas(episode: Episode) -> tuple[int | None, int | None]:
    """Yellow and blue. Only the last info of a whole episode has them, but the simulator knows them at any step."""
    if isinstance(world := getattr(episode.env.unwrapped, "world", None), World):
        return world.yellow_eaten, world.blue_eaten
    return episode.info.get("yellow"), episode.info.get("blue")


def _over_seeds(runs: dict[int, Evaluation]) -> SweepEvaluation:
    first, means = next(iter(runs.values())), [run.mean for run in runs.values()]
    averaged = ("mean", "yellow", "blue", "predicted_value", "discounted_return")
    figures: dict[str, Any] = {name: _mean(getattr(run, name) for run in runs.values()) for name in averaged}
    figures |= {
        "interval": t_interval(means),
        "solved": None if first.threshold is None else figures["mean"] >= first.threshold,
        "scores": [score for run in runs.values() for score in run.scores],
        "episode_seeds": first.episode_seeds * len(runs),
    }
    return SweepEvaluation(**(vars(first) | figures), runs=runs)


def _mean(values: Iterable[Any]) -> float | None:
    """None if any value is missing."""
    values = list(values)
    return None if None in values else float(np.mean(values))
