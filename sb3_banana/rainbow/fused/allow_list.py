"""When the fast path may run. It must recognize every part of a model: whatever it does not know, torch runs."""

from collections.abc import Iterator
from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_banana.ddqn.fused import allow_list as ddqn
from sb3_banana.rainbow.noisy import NoisyLinear
from sb3_banana.rainbow.policies import RainbowPolicy, RainbowQNetwork, Stream

TWINNED_METHODS = (*ddqn.TWINNED_METHODS, "_draw")
KNOWN_MODULES = (
    *(RainbowPolicy, RainbowQNetwork, QNetwork, Stream, NoisyLinear, FlattenExtractor),
    *(nn.Flatten, nn.Sequential, nn.ModuleList, nn.Linear, nn.ReLU),
)
MAX_PARAMETERS = 1_000_000  # beyond this, the arithmetic outweighs torch's overhead, and threads begin to pay


def obstacles(model: Any, definition: type) -> Iterator[str]:
    """Why ``model`` needs torch. ``definition`` is the class whose methods have twins. Ask for the first only."""
    policy = model.policy
    yield from ddqn.shared_obstacles(model, definition, TWINNED_METHODS)
    if not model.detach_target:
        yield "detach_target=False"
    if not all(map(ddqn.is_plain_tensor, policy.parameters())):
        yield "the weights are not float32 on a CPU"
    if model.q_net is not policy.q_net or not all(ddqn.is_stock(module, *KNOWN_MODULES) for module in policy.modules()):
        yield "the policy is not the MlpPolicy with ReLUs"
    with th.random.fork_rng(devices=[]):  # the compiled code checks no bounds, so compare with a network made afresh
        expected = _structure(policy.make_q_net())
    if _structure(model.q_net) != expected or _structure(model.q_net_target) != expected:
        yield "the networks' layers have been altered"
    if sum(parameter.numel() for parameter in model.q_net.parameters()) > MAX_PARAMETERS:
        yield "the network is large"
    yield from ddqn.optimizer_obstacles(model)


def _structure(network: nn.Module) -> tuple[str, list[th.Size]]:
    return repr(network), [parameter.shape for parameter in network.parameters()]
