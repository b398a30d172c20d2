"""Between a model's task and its networks, which know only a flat observation and actions that count from 0."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_banana.spaces.actions import Actions
from sb3_banana.spaces.env_checks import usable_env
from sb3_banana.spaces.memory import MEMORY
from sb3_banana.spaces.observations import as_model_sees, readable

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN


def task_for(env: Any, verbose: int, mask_source: Any, memory: bool) -> Any:
    return readable(usable_env(env, verbose), mask_source, memory)


@contextmanager
def shown_as_discrete(model: "DoubleDQN", task: Any, verbose: int) -> Iterator[Any]:
    """For the constructor of SB3's ``DQN``, which refuses all other action spaces."""
    if task is None or Actions(own := task.action_space).is_plain:
        yield task
        return
    env = model._wrap_env(task, verbose)
    env.action_space = Actions(own).joint
    try:
        yield env
    finally:
        model.action_space = env.action_space = own


def as_seen(model: "DoubleDQN", observation: Any, action_masks: np.ndarray | None = None) -> Any:
    """An observation as the task gives it, in the form that the policy takes, but for any memory."""
    space, fields = model.observation_space, model.observation_fields
    return as_model_sees(observation, action_masks, space, fields, model.uses_masks, model.known_masks, model._actions)


def for_network(model: "DoubleDQN", observation: Any, state: Any, episode_start: Any, action_masks: Any) -> Any:
    """From the arguments of ``predict``. An observation of the model's own environment holds its memory already."""
    seen = model.as_seen(observation, action_masks)
    return seen if model._memory is None or MEMORY in seen else model._memory.recall(seen, state, episode_start)


def for_task(model: "DoubleDQN", joint_actions: np.ndarray, seen: Any, state: Any) -> tuple[np.ndarray, Any]:
    """What ``predict`` returns: actions of the environment's own space, and the state for the next call."""
    if model._memory is not None and not model._is_exploring:
        state = (model._memory.state_after(seen[MEMORY], joint_actions),)
    return model._actions.for_env(joint_actions), state
