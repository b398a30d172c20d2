"""Actions with several branches. The learner numbers all their combinations from 0, and calls those joint actions."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from scipy.linalg import helmert

MOST_JOINT_ACTIONS = 4096
MOST_SEPARATE = 64  # joint actions that each get an output of their own
PAIR_WEIGHT = 0.25  # so that what a branch does by itself is learned sooner than what two do together


class Actions:
    """Translates between the actions of an environment's ``space`` and those of ``joint``, which is a ``Discrete``."""

    def __init__(self, space: Any) -> None:
        self.space, self.sizes = space, branch_sizes(space)
        self.is_plain = isinstance(space, spaces.Discrete) and bool(space.start == 0)
        self.joint: Any = space if self.is_plain else spaces.Discrete(math.prod(self.sizes))
        self._start = np.ravel(getattr(space, "start", 0))
        self._strides = np.cumprod([1, *self.sizes[:0:-1]])[::-1]
        self._choices = np.indices(self.sizes).reshape(len(self.sizes), -1).T  # (joint actions, branches)
        self.table = (self._choices + self._start).reshape(-1, *space.shape).astype(space.dtype)

    def seeded(self) -> Any:
        """``joint``, drawing from the random generator of ``space``. That is the one that SB3 seeds."""
        return self.joint if self.is_plain else spaces.Discrete(self.joint.n, seed=self.space.np_random)

    def for_env(self, joint: np.ndarray) -> np.ndarray:
        return joint if self.is_plain else np.array(self.table[joint])

    def to_joint(self, actions: Any) -> np.ndarray:
        """For a batch of the environment's actions."""
        if self.is_plain:
            return actions
        return (np.asarray(actions, int).reshape(-1, len(self.sizes)) - self._start) @ self._strides

    def one_hots(self) -> np.ndarray:
        """For each joint action, a flag for each choice of each branch. That is the layout of MaskablePPO's masks."""
        return np.hstack([self._choices[:, [i]] == np.arange(size) for i, size in enumerate(self.sizes)])

    def joint_mask(self, mask: Any) -> Any:
        """A joint action is legal if all its choices are. It takes one mask or a batch."""
        if np.shape(mask)[-1:] != (sum(self.sizes),):
            raise ValueError(f"A mask must hold {sum(self.sizes)} flags, one for each choice of each branch: {mask!r}.")
        firsts = np.cumsum([0, *self.sizes[:-1]])
        return (np.asarray(mask) > 0)[..., self._choices + firsts].all(axis=-1).astype(np.int8)


def terms_of(sizes: Sequence[int]) -> np.ndarray | None:
    """``(terms, joint actions)``: a constant, the effects of each branch, and those of each pair of branches.

    A network gives these few terms, so each step teaches it about all actions that share a choice (Tavakoli et al.
    2018 have the single branches only). None where that would save little or nothing.
    """
    if (count := math.prod(sizes)) <= MOST_SEPARATE or sum(size > 1 for size in sizes) <= 2:
        return None
    singles = [
        helmert(size)[:, picks.ravel()] * size**0.5 for size, picks in zip(sizes, np.indices(sizes), strict=True)
    ]
    pairs = [(a[:, None] * b).reshape(-1, count) * PAIR_WEIGHT for a, b in combinations(singles, 2)]
    return np.vstack([np.ones(count), *singles, *pairs])


def add_terms(network: Any, terms: np.ndarray) -> None:
    """A network of an unknown class keeps an output for each joint action."""
    if hasattr(network, "add_terms"):
        network.add_terms(terms)
    elif isinstance(stack := getattr(network, "q_net", None), th.nn.Sequential) and type(stack[-1]) is th.nn.Linear:
        stack.append(JointValues(terms, stack[-1]))


class JointValues(th.nn.Module):
    """Adds up a network's terms for each joint action. It has nothing to learn.

    :param layer: The output layer, which has units for each joint action and keeps only those for the terms.
    """

    table: th.Tensor

    def __init__(self, terms: np.ndarray, layer: Any) -> None:
        super().__init__()
        layer.out_features = layer.out_features // terms.shape[1] * len(terms)
        for parameter in layer.parameters():  # in place, since the optimizer holds them already
            parameter.data = parameter.data[: layer.out_features].clone()
        self.register_buffer("table", th.tensor(terms, dtype=th.float32).contiguous(), persistent=False)

    def forward(self, terms: th.Tensor) -> th.Tensor:
        """From ``(batch, terms * atoms)`` to ``(batch, joint actions * atoms)``."""
        by_atom = terms.unflatten(1, (len(self.table), -1)).transpose(1, 2)
        return (by_atom @ self.table).transpose(1, 2).flatten(1)


def branch_sizes(space: spaces.Space) -> list[int]:
    """The number of choices in each branch. Refuses a space that a DQN cannot choose from."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if not isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(
            f"A DQN needs a Discrete, MultiDiscrete or MultiBinary action space, but this environment has {space}. "
            "For continuous actions use SAC or TD3, or wrap the environment so that it offers a few of them."
        )
    sizes = np.broadcast_to(getattr(space, "nvec", 2), space.shape).ravel().tolist()
    if math.prod(sizes) > MOST_JOINT_ACTIONS:
        raise ValueError(
            f"The branches of {space} have more than {MOST_JOINT_ACTIONS:,} combinations, which is the limit. Use "
            "PPO, or wrap the environment so that it offers fewer."
        )
    return sizes
