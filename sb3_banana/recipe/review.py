"""Now and then, a look at the replay buffer fits a model's scales and Rainbow's support to its task."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch as th

from sb3_banana.owners import Owner
from sb3_banana.recipe import fitting
from sb3_banana.recipe.mirror import mirror_half

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN

INTERVAL = 750  # environment steps and gradient steps, counted together
LATE_INTERVAL = 0.01  # as a share of all of those so far, once that is longer. Little changes late in a run.
RULED_OUT = 4  # typical rewards by which an action is worse than the best one
N_RANDOM, N_NEWEST = 256, 512  # transitions. Early on, the newest reach back to about the previous review.


class Reviews(Owner):
    """When the last review was, and the limits that it has set to the rewards of a batch."""

    SAVED_AS: ClassVar = {"last": "_reviewed_at", "reward_limit": "_reward_limit", "fine_limit": "_fine_limit"}

    def __init__(self) -> None:
        self.last: int | None = None
        self.reward_limit: float | None = None
        self.fine_limit: float | None = None

    def hold_when_due(self, model: "DoubleDQN") -> None:
        clock = model.lifetime_steps + model._n_updates
        if not (model.scaling or model.planes or model._review) or (
            self.last is not None and 0 <= clock - self.last < max(INTERVAL, LATE_INTERVAL * clock)
        ):
            return
        self.last, random_state = clock, np.random.get_state()
        model.policy.set_training_mode(False)
        with th.no_grad():
            batch = model.replay_buffer.sample(N_RANDOM, env=model.get_vec_normalize_env())
            rewards = _all_rewards(model, batch)
            networks, mirror = [model.q_net, model.q_net_target], model._mirror
            if model.scaling or model.planes:
                batches = [mirror_half(each, mirror) if mirror else each for each in (batch, *_newest(model))]
                fitting.fit_inputs(networks, batches, mirror)
            if model.scaling:
                limit = fitting.reward_limit(rewards)
                self.reward_limit = limit * model.n_steps if limit < math.inf else None
                fitting.fit_unit(networks, rewards := rewards.clip(-limit, limit))
                self.fine_limit = RULED_OUT * fitting.typical_reward(rewards) or None
            if model._review:
                model._review(batch, rewards)
        np.random.set_state(random_state)  # a review that changes nothing leaves the run as it was

    def tamed(self, samples: Any) -> Any:
        """One huge reward would drown all others in a squared error, for as long as it is in the buffer."""
        limit = self.reward_limit
        return samples if limit is None else samples._replace(rewards=samples.rewards.clamp(-limit, limit))

    def capped(self, rewards: th.Tensor, gaps: th.Tensor) -> th.Tensor:
        """The rewards, with a cap on the fines of actions that are ruled out already.

        Learning just how bad those are would spoil the precision of all other values. An action that looks good again
        gets its whole fine again, so a rare disaster is never underrated.
        """
        limit = self.fine_limit
        return rewards if limit is None else th.where(gaps > limit, rewards.clamp(min=-limit), rewards)


def _newest(model: "DoubleDQN") -> list[Any]:
    """A batch that shows a rare state as soon as it has been reached, if the buffer can give one."""
    buffer = model.replay_buffer
    with suppress(NotImplementedError, AttributeError):
        ages = np.arange(N_NEWEST) // buffer.n_envs % max(buffer.size(), 1)
        return [buffer._get_samples((buffer.pos - 1 - ages) % buffer.buffer_size, model.get_vec_normalize_env())]
    return []


def _all_rewards(model: "DoubleDQN", batch: Any) -> np.ndarray:
    """A batch would miss the rare ones, so it serves only where the buffer keeps them in its own way."""
    buffer = model.replay_buffer
    if not isinstance(getattr(buffer, "rewards", None), np.ndarray) or not buffer.size():
        return batch.rewards.cpu().numpy().ravel()
    return buffer._normalize_reward(buffer.rewards[: buffer.size()], model.get_vec_normalize_env()).ravel()
