"""The loop that plays episodes, for scores, videos and comparisons alike."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_banana import checks

DEFAULT_MAX_STEPS = 10_000


def step_limit(env: gym.Env, max_steps: int | None) -> int | None:
    """``max_steps``, or else the default for an environment whose episodes might never end."""
    if max_steps is not None:
        return checks.whole_number("max_steps", max_steps, 1)
    has_limit = hasattr(env.unwrapped, "ale") or env.has_wrapper_attr("_max_episode_steps")  # of a TimeLimit
    return None if has_limit else DEFAULT_MAX_STEPS


class Episode:
    """An episode in play. Making one resets the environment.

    As in Zoo's evaluations, its score is the task's own, whatever wrappers do to the rewards. On Atari it is a whole
    game, although the wrappers for training end an episode at each lost life.

    :param max_steps: Cuts it off.
    :param watchers: The ``add`` of each is told of each step as the agent learned from it: this episode, the
        observation before the step, the reward, and whether the step terminated or truncated.
    """

    def __init__(self, env: gym.Env, seed: int | None = None, max_steps: int | None = None, *watchers: Any) -> None:
        self.env, self._max_steps, self._watchers = env, max_steps, list(filter(None, watchers))
        self._task = env.get_wrapper_attr("task_score")() if env.has_wrapper_attr("task_score") else None
        self._has_lives = self._task is not None and env.has_wrapper_attr("was_real_done")
        if self._has_lives:
            env.set_wrapper_attr("was_real_done", True)  # or a reset would go on with the game's next life
        if self._task is not None:
            self._task.score, self._task.has_ended = 0.0, False
        self.observation, self.info = env.reset(seed=seed)
        self.rewards: list[float] = []
        self.score, self.over, self.is_cut = 0.0, False, False

    def step(self, action: Any) -> None:
        seen = self._watchers and deepcopy(self.observation)  # an environment may reuse its array
        self.observation, reward, terminated, truncated, self.info = self.env.step(action)
        self.rewards.append(float(reward))
        self.over = terminated or truncated
        if self._task is not None and self._has_lives and not (truncated or self._task.has_ended) and terminated:
            self.observation, self.info = self.env.reset()
            self.over = self._task.has_ended
        self.score = self.score + float(reward) if self._task is None else self._task.score
        if not self.over and len(self.rewards) == self._max_steps:
            self.over = self.is_cut = True
        for watcher in self._watchers:
            watcher.add(self, seen, float(reward), terminated, truncated or self.is_cut)


def play_together(
    agent: Any, episodes: list[Episode], epsilon: float = 0.0, coins: Sequence[np.random.Generator] = (), batch: int = 0
) -> Iterator[np.ndarray]:
    """Play the episodes to their ends, side by side. After each step, yield the actions that the agent chose.

    :param agent: Has SB3's ``predict``. A recurrent agent's state is carried from step to step.
    :param coins: If ``epsilon`` is above 0, a random generator for each episode.
    :param batch: Fill each forward pass up to this many rows. Rounding in a matrix product depends on its shape, and
        one flipped action changes an episode, so without this a score would depend on the number of episodes.
    """
    rows = episodes + episodes[:1] * (batch - len(episodes))
    space, state, starts = episodes[0].env.action_space, None, np.ones(len(rows), bool)
    # MaskablePPO is handed the masks. Our models find them in the observation, if they were trained with any.
    is_ours = hasattr(agent, "uses_masks")
    takes_masks = "action_masks" in inspect.signature(agent.predict).parameters and not is_ours
    asked = [row.env for row in rows if takes_masks and row.env.has_wrapper_attr("action_masks")]
    while not all(episode.over for episode in episodes):
        more = {"action_masks": np.array([env.get_wrapper_attr("action_masks")() for env in asked])} if asked else {}
        observations = stack([row.observation for row in rows])
        actions, state = agent.predict(observations, state=state, episode_start=starts, deterministic=True, **more)
        starts = np.zeros(len(rows), bool)
        for index, (episode, action) in enumerate(zip(episodes, _unstack(actions, space, len(rows)), strict=False)):
            if not episode.over and epsilon and coins[index].random() < epsilon:
                in_view = observations.get("action_mask") if isinstance(observations, dict) else None
                masks = more.get("action_masks", in_view if getattr(agent, "uses_masks", True) else None)
                episode.step(_random_action(space, coins[index], None if masks is None else masks[index], is_ours))
            elif not episode.over:
                episode.step(action)
        yield actions


@contextmanager
def one_thread() -> Iterator[None]:
    """Torch's threads gain nothing on small networks, and crawl when a training run shares the cores."""
    import torch as th  # the `play` command needs none of it

    threads = th.get_num_threads()
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(threads)


def stack(observations: list[Any]) -> Any:
    """A batch, as ``predict`` takes it."""
    if isinstance(observations[0], dict):
        return {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
    return np.array(observations)


def _unstack(actions: Any, space: gym.Space, count: int) -> list[Any]:
    """One action for each row. A discrete action may come as a float, or in a list of one."""
    actions = np.asarray(actions)
    if not isinstance(space, gym.spaces.Discrete):
        return list(actions)
    if actions.size != count or actions.dtype.kind not in "iuf" or (actions.dtype.kind == "f" and (actions % 1).any()):
        raise ValueError(f"The agent must choose one action of {space}, but it gave {actions.squeeze().tolist()!r}.")
    return actions.astype(int).ravel().tolist()


def _random_action(space: gym.Space, coin: np.random.Generator, mask: np.ndarray | None, is_joint: bool) -> Any:
    """:param is_joint: Whether a mask has a flag for each combination of the branches, as our models' do."""
    if isinstance(space, gym.spaces.Discrete):
        legal = np.arange(space.n) if mask is None else np.flatnonzero(mask[-space.n :] > 0)  # the last of a stack
        return int(space.start + legal[coin.integers(len(legal))])
    if mask is None:
        space.seed(int(coin.integers(2**31)))
        return space.sample()
    from sb3_banana.spaces.actions import Actions  # which loads torch

    actions = Actions(space)
    return actions.for_env(_random_action(actions.joint, coin, mask if is_joint else actions.joint_mask(mask), True))
