"""Scoring an agent over many episodes."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np

from sb3_banana import checks
from sb3_banana.agents.environment import open_env
from sb3_banana.agents.episodes import Episode, one_thread, play_together, step_limit
from sb3_banana.agents.models import ModelSource, has_own_predict, load_model
from sb3_banana.agents.pretrained import pretrained_names
from sb3_banana.agents.run_folder import SweepFolder
from sb3_banana.analysis.statistics import t_interval
from sb3_banana.analysis.values import ValueRecorder, has_q_values
from sb3_banana.analysis.verdict import FEWEST_EPISODES, Verdict, Watcher, judge, play_randomly
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.envs.banana import BananaEnv
from sb3_banana.progress import showing_progress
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
    :param cut_episodes: How many episodes were cut off at ``max_steps``. Each counts with its score so far.
    :param predicted_value: With ``values=True``, the mean over all visited states of the highest Q-value.
    :param discounted_return: Likewise, the mean of the discounted return that followed those states.
    :param verdict: With ``verdict=True``, what ``diagnose`` returns.
    """

    mean: float
    interval: tuple[float, float] | None
    solved: bool | None
    threshold: float | None
    yellow: float | None
    blue: float | None
    env_id: str | None
    backend: str | None
    seed: int
    epsilon: float
    scores: list[float] = field(repr=False)
    episode_seeds: list[int | None] = field(repr=False)
    max_steps: int | None = None
    cut_episodes: int = 0
    predicted_value: float | None = None
    discounted_return: float | None = None
    verdict: Verdict | None = None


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
    env: gym.Env | None = None,
    max_steps: int | None = None,
    values: bool = False,
    verdict: bool = False,
    trust: bool = False,
    progress_bar: bool = False,
    env_kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> Evaluation:
    """Play whole episodes and report their scores. A longer evaluation starts with the episodes of a shorter one.

    :param model: A function from an observation to an action, a torch module that returns Q-values, or any SB3 model.
        Or else a zip, a Zoo run folder, a course checkpoint or the name of a shipped agent. The folder of a sweep with
        several finished seeds gives a ``SweepEvaluation``.
    :param seed: Picks the episodes. Different seeds give unrelated ones.
    :param epsilon: The chance of a random action in place of the agent's.
    :param env_id: The environment, for a model that does not name it. A function or a module plays ``Banana-v0``.
    :param env: The task as you gave it to the model, in place of a rebuilt one. Its rewards are the score.
    :param max_steps: Cuts each episode off. The default is 10,000 for an environment that has no time limit.
    :param trust: Whether a file may run code that is stored in it.
    :param values: Also compare the model's Q-values with the discounted returns that follow.
    :param verdict: Also play at random, and judge the agent as ``diagnose`` does.
    :param env_kwargs: Options for the environment, such as ``executable``. Further keywords are added to them.
    """
    episodes = checks.whole_number("episodes", episodes, FEWEST_EPISODES if verdict else 1, MAX_EPISODES)
    seed, epsilon = checks.whole_number("seed", seed, 0), checks.number("epsilon", epsilon, 0, 1)
    given = (env_kwargs or {}) | options
    is_path = isinstance(model, str | Path) and model not in pretrained_names()
    folders = SweepFolder(Path(model)).finished_seeds() if is_path else {}  # type: ignore[arg-type]
    if len(folders) > 1:
        score = partial(evaluate, env_id=env_id, env=env, max_steps=max_steps, values=values, verdict=verdict)
        score = partial(score, trust=trust, progress_bar=progress_bar, env_kwargs=given)
        return _over_seeds({number: score(folder, episodes, seed, epsilon) for number, folder in folders.items()})
    agent = load_model(next(iter(folders.values()), model), trust=trust)
    make = partial(open_env, agent, env, env_id, given, to_evaluate=True)
    recorder = ValueRecorder(agent) if values and has_q_values(agent) else None
    if values and recorder is None:
        raise ValueError("Value estimates need a DQN-like SB3 model. An older zip must not use VecNormalize.")
    is_trained_here = isinstance(agent, DoubleDQN) and agent.num_timesteps > 0  # the advice is about our settings
    watcher = Watcher(cast(DoubleDQN, agent)) if verdict and is_trained_here and epsilon == 0 else None
    draws = (np.random.SeedSequence(seed).generate_state(episodes) >> 1).tolist()  # players take 31 bits
    with ExitStack() as stack:
        first = stack.enter_context(make())
        base, max_steps = first.unwrapped, step_limit(first, max_steps)
        backend = base.backend if isinstance(base, BananaEnv) else None
        seeds: list[int | None] = list(draws)
        if backend in ("api4", "mlagents"):  # a new seed would mean launching the player again
            seeds[1:] = [None] * (episodes - 1)
        is_vector = len(first.observation_space.shape or ()) == 1
        can_batch = backend == "simulator" and first.render_mode != "human" and not has_own_predict(agent)
        batch = (_BATCH if is_vector else _IMAGE_BATCH) if can_batch and env is None else 1
        if is_vector:
            stack.enter_context(one_thread())
        envs = [first, *(stack.enter_context(make()) for _ in range(min(batch, episodes) - 1))]
        bar = stack.enter_context(showing_progress(episodes, "Evaluating", show=progress_bar))
        scores, bananas, cut = [], [], 0
        for start in range(0, episodes, batch):
            playing = [
                Episode(one, seeds[n], max_steps, recorder, watcher if watcher and watcher.wants(n) else None)
                for n, one in enumerate(envs[: episodes - start], start)
            ]
            coins = list(map(np.random.default_rng, draws[start : start + batch]))
            list(play_together(agent, playing, epsilon, coins, batch))
            scores += [episode.score for episode in playing]
            bananas += [_bananas(episode) if backend else (None, None) for episode in playing]
            cut += sum(episode.is_cut for episode in playing)
            bar.update(len(playing))
        random = play_randomly(first, seed, max_steps, can_reseed=None not in seeds) if verdict else []
    mean, is_another_task = float(np.mean(scores)), isinstance(base, BananaEnv) and not base.is_banana
    threshold = None if base.spec is None or is_another_task else base.spec.reward_threshold
    solved = None if threshold is None else mean >= threshold
    return Evaluation(
        mean=mean,
        interval=t_interval(scores),
        solved=solved,
        threshold=threshold,
        yellow=_mean(yellow for yellow, _ in bananas),
        blue=_mean(blue for _, blue in bananas),
        env_id=None if base.spec is None else base.spec.id,
        backend=backend,
        seed=seed,
        epsilon=epsilon,
        scores=scores,
        episode_seeds=seeds,
        max_steps=max_steps,
        cut_episodes=cut,
        verdict=judge(scores, solved, random, watcher) if verdict else None,
        **({} if recorder is None else vars(recorder.estimate())),
    )


def diagnose(model: ModelSource, episodes: int = 100, **options: Any) -> Verdict:
    """Say how an agent compares with random play, and why it may fall short. The arguments are ``evaluate``'s."""
    if (verdict := evaluate(model, episodes, verdict=True, **options).verdict) is None:
        raise ValueError(f"{model} is a sweep. Name one of its seeds.")
    return verdict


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
        "cut_episodes": sum(run.cut_episodes for run in runs.values()),
        "scores": [score for run in runs.values() for score in run.scores],
        "episode_seeds": first.episode_seeds * len(runs),
        "verdict": None,
    }
    return SweepEvaluation(**(vars(first) | figures), runs=runs)


def _mean(values: Iterable[Any]) -> float | None:
    """None if any value is missing."""
    values = list(values)
    return None if None in values else float(np.mean(values))
