"""Saying how an agent compares with random play and, if it falls short, what the evidence shows."""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_banana.agents.episodes import Episode, play_together
from sb3_banana.analysis import evidence
from sb3_banana.analysis.values import ValueRecorder, has_q_values
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.spaces.memory import has_memory

FEWEST_EPISODES = 10  # of the agent, and of random play
_WATCHED_EPISODES, _WATCHED_STEPS = 20, 4000  # watching slows an episode down
_RANDOM_STEPS, _MOST_RANDOM_EPISODES = 2000, 200
_MOST_NUMBERS = 64  # in an observation. Past this, random play has too few steps for a regression
_NO_REWARD = "Every episode scored {:g}, so no reward was seen: try more steps or an easier start."
_MEMORY = "Earlier observations predict rewards that the present one does not: try `memory=True`."
_CYCLE = "In {} of {} episodes it repeats a cycle to the end: try a lower gamma, or a mask for moves that do nothing."
_VALUES = "It predicts a return of {:.2f} where {:.2f} follows: try a lower gamma{}."
_RISING = "The training score was still rising, from {:.2f} to {:.2f}: go on with {}."


@dataclass(frozen=True)
class Verdict:
    """Print it to read it.

    :param causes: The likeliest first, and two at most: ``"no reward"``, ``"memory"``, ``"cycle"``, ``"values"`` or
        ``"rising"``.
    """

    text: str
    causes: list[str]
    random_score: float

    def __repr__(self) -> str:
        return self.text


class Watcher:
    """Takes notes on the greedy episodes of one of our trained models. Give it to each as one of its watchers."""

    def __init__(self, model: DoubleDQN) -> None:
        self.model, self.values = model, ValueRecorder(model) if has_q_values(model) else None
        self.seen: dict[Episode, list[int]] = defaultdict(list)

    def wants(self, number: int) -> bool:
        return number < _WATCHED_EPISODES and sum(map(len, self.seen.values())) < _WATCHED_STEPS

    def add(self, episode: Episode, observation: Any, *outcome: Any) -> None:
        self.seen[episode].append(hash(pickle.dumps(observation)))  # pictures would fill the memory
        if self.values is not None:
            self.values.add(episode, observation, *outcome)


class _RandomEpisode(Episode):
    """Keeps each action, and the observation before it as a row of numbers, if there is a list of ``steps``."""

    steps: list[tuple[np.ndarray, int]] | None = None

    def step(self, action: Any) -> None:
        if self.steps is not None:
            row = gym.spaces.flatten(self.env.observation_space, self.observation)
            self.steps.append((np.array(row, float), hash(np.asarray(action).tobytes())))
        super().step(action)


class _NoAgent:
    """For an epsilon of 1, which throws an agent's choices away. It asks for masks, so that they are obeyed."""

    def __init__(self, space: gym.Space) -> None:
        self._actions = np.array([deepcopy(space).sample()])

    def predict(self, observations: Any, action_masks: Any = None, **_: Any) -> tuple[np.ndarray, None]:
        return self._actions, None


def play_randomly(env: gym.Env, seed: int, max_steps: int | None, can_reseed: bool) -> list[_RandomEpisode]:
    """Few episodes if they are long, and more if they are short."""
    episodes: list[_RandomEpisode] = []
    coin, agent, steps, is_small = np.random.default_rng(seed), _NoAgent(env.action_space), 0, False
    with suppress(NotImplementedError, ValueError):  # a space of the user's own may not be made of numbers
        is_small = gym.spaces.flatdim(env.observation_space) <= _MOST_NUMBERS
    while len(episodes) < (_MOST_RANDOM_EPISODES if steps < _RANDOM_STEPS else FEWEST_EPISODES):
        episodes.append(episode := _RandomEpisode(env, int(coin.integers(2**31)) if can_reseed else None, max_steps))
        episode.steps = [] if is_small else None
        steps += len(list(play_together(agent, [episode], 1.0, [coin])))
    return episodes


def judge(scores: list[float], solved: bool | None, random: list[_RandomEpisode], watcher: Watcher | None) -> Verdict:
    """:param watcher: None for an agent to which our advice does not apply."""
    chance = [episode.score for episode in random]
    is_better = evidence.exceeds(scores, chance)
    better = "better" if is_better else "not clearly better" if np.mean(scores) > np.mean(chance) else "no better"
    how = "solves the task" if solved else f"plays {better} than random"
    opening = f"The agent {how}: it scores {np.mean(scores):.2f}, and random play {np.mean(chance):.2f}."
    found = dict(list(_findings(watcher, scores, random, is_better))[:2] if watcher and not solved else [])
    return Verdict(" ".join([opening, *found.values()]), list(found), float(np.mean(chance)))


def _findings(
    watcher: Watcher, scores: list[float], random: list[_RandomEpisode], is_better: bool
) -> Iterator[tuple[str, str]]:
    """Causes and their sentences. A cause comes before those that it can bring about."""
    model, rewards = watcher.model, np.concatenate([episode.rewards for episode in (*random, *watcher.seen)])
    steps, training = np.reshape(model.episode_scores, (-1, 2)).T
    if len(training) and np.ptp([*training, *scores]) == 0 and not is_better:
        yield "no reward", _NO_REWARD.format(scores[0])
        return
    if not has_memory(model.observation_space) and _needs_memory(random):
        yield "memory", _MEMORY
        return
    # Going round in circles is right where that pays, or where nothing pays more.
    cycles = [x.rewards[-length:] for x, seen in watcher.seen.items() if (length := evidence.cycle_length(seen))]
    stuck = sum(not is_better or sum(cycle) < 0 or sum(cycle) == 0 < rewards.max() for cycle in cycles)
    if stuck >= len(watcher.seen) / 3:
        yield "cycle", _CYCLE.format(stuck, len(watcher.seen))
    if watcher.values is not None:
        estimate = watcher.values.estimate()
        value, followed = estimate.predicted_value, estimate.discounted_return
        if value - followed > max(abs(followed), np.abs(rewards).max() / 2):
            rule = "" if model.target_rule == "double" else ', or `target_rule="double"`'
            yield "values", _VALUES.format(value, followed, rule)
    # An agent that already plays like the best episode of training only rose because it explored less and less.
    if len(training) and np.mean(scores) < training.max() and (rise := evidence.late_rise(steps, training)):
        yield "rising", _RISING.format(*rise, f"`model.learn({model.lifetime_steps:_}, reset_num_timesteps=False)`")


def _needs_memory(random: list[_RandomEpisode]) -> bool:
    rows = [(*step, x.rewards[t], number) for number, x in enumerate(random) for t, step in enumerate(x.steps or ())]
    return bool(rows) and evidence.past_predicts_rewards(*map(np.array, zip(*rows, strict=True)))
