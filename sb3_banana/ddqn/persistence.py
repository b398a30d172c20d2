"""What a model does around SB3's own saving and loading."""

import pickle
import warnings
from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any

from sb3_banana.ddqn import buffers, preparing
from sb3_banana.ddqn.replay import end_episodes
from sb3_banana.owners import Owner
from sb3_banana.storage import saving

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN

_MADE_ANEW = ["env_record", "_engine", "_random_actions", "_takeovers", "_mirror", "_is_exploring", "progress"]


def flattened(model: "DoubleDQN", exclude: Any, include: Any) -> Any:
    """SB3 saves a model's attributes, so this copy has its owners' fields as attributes."""
    flat = copy(model)
    vars(flat).update(saving.header(type(model)), **model.env_record.to_saved())
    for owner in (each for each in vars(model).values() if isinstance(each, Owner)):
        vars(flat).update(owner.to_saved())
    vars(flat).update(model._team.to_saved_with(model))
    saving.make_savable(flat, exclude, include)
    return flat


def unsaved_attributes(model: "DoubleDQN") -> list[str]:
    owners = [name for name, value in vars(model).items() if isinstance(value, Owner)]
    return [*owners, *_MADE_ANEW, "_actions", "_memory", "exploration_schedule"]


def load_replay_buffer(model: "DoubleDQN", read: Callable[..., None], path: saving.File, truncate: bool) -> None:
    """:param read: SB3's method, which puts whatever the file holds into the model."""
    preparing.ensure_buffer(model)
    path, own = saving.path_to_read(path, ".pkl"), model.replay_buffer
    try:
        read(path, truncate)
        buffers.adopt_buffer(model.replay_buffer, preparing.buffer_spec(model), path)
    except BaseException as error:
        model.replay_buffer = own
        if isinstance(error, EOFError | pickle.UnpicklingError | AssertionError):
            raise ValueError(f"{path} is truncated, or is not a replay buffer ({error}).") from error
        raise
    if truncate:
        end_episodes(model.replay_buffer)
    if model.replay_buffer.buffer_size != own.buffer_size:
        size = model.replay_buffer.buffer_size * model.n_envs
        warnings.warn(f"{path} keeps its size: buffer_size is {size:,}, not {model.buffer_size:,}.", stacklevel=3)
        model.buffer_size = size
