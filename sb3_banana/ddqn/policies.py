"""The default policies, and helpers for policies of any kind."""

import inspect
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.dqn import policies as dqn
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

from sb3_banana.recipe import scaling
from sb3_banana.spaces import masks
from sb3_banana.spaces.actions import add_terms, terms_of

SMALLEST_PICTURE = 36  # pixels on a side that SB3's CNN needs. Anything smaller is read as a board of numbers.
_SWAPPING = threading.RLock()  # a server may call predict from several threads


class MlpPolicy(DQNPolicy):
    """SB3's policy, but quicker to change its mode, which SB3 does for every rollout, update and prediction."""

    def __init__(self, *args: Any, equipment: tuple[Any, ...] = (False, False), **kwargs: Any) -> None:
        """:param equipment: The arguments of ``equip``, for a policy that has been saved without its model."""
        super().__init__(*args, **kwargs)
        equip(self, *equipment)

    def set_training_mode(self, mode: bool) -> None:
        network: Any = self._modules["q_net"]
        if self.training != mode or network.training != mode:
            _set_mode(network, mode)
            vars(self)["training"] = mode

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "equipment": self.equipment}


def _set_mode(module: th.nn.Module, mode: bool) -> None:
    """``module.train(mode)``, without the slow way in which a module sets its attributes."""
    if type(module).train is not th.nn.Module.train:
        module.train(mode)
        return
    vars(module)["training"] = mode
    for child in module._modules.values():
        if child is not None:
            _set_mode(child, mode)


class BoardsExtractor(CombinedExtractor):
    """SB3's extractor for dictionaries, which flattens the images that are too small for its CNN."""

    def __init__(self, observation_space: spaces.Dict, **kwargs: Any) -> None:
        parts = {
            key: spaces.flatten_space(part) if is_image_space(part) and not is_picture(part) else part
            for key, part in observation_space.items()
        }
        super().__init__(spaces.Dict(list(parts.items())), **kwargs)


class MultiInputPolicy(MlpPolicy, dqn.MultiInputPolicy):
    """For dictionaries of observations."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"features_extractor_class": BoardsExtractor, **kwargs})


ALIASES: dict[str, Any] = {"MlpPolicy": MlpPolicy, "MultiInputPolicy": MultiInputPolicy}
PLAIN = (*ALIASES, *ALIASES.values(), DQNPolicy, dqn.MultiInputPolicy)  # those that get our default net_arch


def cannot_read(policy: type, space: spaces.Space) -> bool:
    """Whether this is a policy for vectors, with SB3's default extractor, and the observations are dictionaries."""
    constructor = inspect.getattr_static(policy, "__init__")
    return isinstance(space, spaces.Dict) and constructor in (DQNPolicy.__init__, MlpPolicy.__init__)


def is_picture(space: Any) -> bool:
    return is_image_space(space) and sorted(space.shape)[1] >= SMALLEST_PICTURE


def policy_for(policy: Any, space: spaces.Space | None) -> Any:
    """The policy that ``"auto"`` stands for. A Tuple has become a Dict by now, so ``"MlpPolicy"`` takes those too."""
    if policy in ("auto", "MlpPolicy") and isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    return policy if policy != "auto" else "CnnPolicy" if is_picture(space) else "MlpPolicy"


def equip(policy: Any, scaled: bool, masked: bool, branches: Sequence[int] = (1,)) -> None:
    """Give the networks of a policy of any class their scales, action masks, and terms for many joint actions."""
    policy.equipment, terms = (scaled, masked, branches), terms_of(branches)
    for network in (policy.q_net, policy.q_net_target):
        if terms is not None:
            add_terms(network, terms)
        if scaled:  # C51's atoms are in the task's units already
            scaling.add_scales(network, of_values=len(getattr(network, "atoms", ())) <= 1)
        if masked:
            network.register_buffer("is_masked", th.tensor(True))  # so that a network without the hook refuses to load
            network.register_forward_hook(masks.mask_values)


@contextmanager
def playing_with(policy: DQNPolicy, network: QNetwork) -> Iterator[None]:
    """Let ``policy`` play with ``network`` for a moment, through whatever a user has overridden in the policy."""
    with _SWAPPING:
        own = policy.q_net
        if network is own:
            yield
            return
        policy.q_net = network
        try:
            yield
        finally:
            policy.q_net = own


def dueling(*, value: th.Tensor, advantages: th.Tensor) -> th.Tensor:
    """Q = V + A - mean(A), where the actions lie along axis 1 (Wang et al. 2016, equation 9)."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)
