"""When the fast path may run. It must recognize every part of a model: whatever it does not know, torch runs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_banana.ddqn.fused import allow_list as ddqn
from sb3_banana.ddqn.fused.allow_list import ADAM_EXTRAS, has_hooks, hook_tables, is_plain_tensor
from sb3_banana.rainbow.noisy import NoisyLinear
from sb3_banana.rainbow.policies import RainbowPolicy, RainbowQNetwork, Stream

TWINNED_METHODS = (*ddqn.TWINNED_METHODS, "_draw")
KNOWN_MODULES = (
    *(RainbowPolicy, RainbowQNetwork, QNetwork, Stream, NoisyLinear, FlattenExtractor),
    *(nn.Flatten, nn.Sequential, nn.ModuleList, nn.Linear, nn.ReLU),
)
MAX_PARAMETERS = 1_000_000  # beyond this, the arithmetic outweighs torch's overhead, and threads begin to pay


def find_obstacle(model: Any, definition: type) -> str | None:
    """Why ``model`` needs torch, or None if it does not. ``definition`` is the class whose methods have twins."""
    return next(_obstacles(model, definition), None)


def adam_extras(optimizer: th.optim.Optimizer) -> bool:
    return any(map(optimizer.param_groups[0].get, ADAM_EXTRAS))


def _obstacles(model: Any, definition: type) -> Iterator[str]:
    policy, space, buffer = model.policy, model.observation_space, model.replay_buffer
    optimizer, parameters = policy.optimizer, list(model.q_net.parameters())
    if not model.fused:
        yield "fused=False"
    if not model.detach_target:
        yield "detach_target=False"
    for name in TWINNED_METHODS:
        if getattr(getattr(model, name), "__func__", None) is not getattr(definition, name):
            yield f"{type(model).__name__} has its own {name}"
    if not all(map(is_plain_tensor, policy.parameters())):
        yield "the weights are not float32 on a CPU"
    if not isinstance(space, spaces.Box) or space.dtype != np.float32 or len(space.shape) != 1:
        yield "observations are not float32 vectors"
    if model.get_vec_normalize_env() is not None:
        yield "the environment is under VecNormalize"
    if type(buffer) not in (ReplayBuffer, NStepReplayBuffer) or buffer.optimize_memory_usage:
        yield "the replay buffer is not SB3's plain or n-step one"
    if buffer.obs_shape != space.shape or buffer.observations.dtype != np.float32 or _has_own_methods(buffer):
        yield "the replay buffer has been altered"
    if model.q_net is not policy.q_net or not all(map(_is_known, policy.modules())):
        yield "the policy is not the MlpPolicy with ReLUs"
    with th.random.fork_rng(devices=[]):  # the compiled code checks no bounds, so compare with a network made afresh
        expected = _structure(policy.make_q_net())
    if _structure(model.q_net) != expected or _structure(model.q_net_target) != expected:
        yield "the networks' layers have been altered"
    if sum(parameter.numel() for parameter in parameters) > MAX_PARAMETERS:
        yield "the network is large"
    if not all(parameter.requires_grad for parameter in parameters):
        yield "some weights are frozen"
    optimized = [list(map(id, group["params"])) for group in optimizer.param_groups]
    if type(optimizer) is not th.optim.Adam or adam_extras(optimizer) or optimized != [list(map(id, parameters))]:
        yield "the optimizer is not plain Adam"
    states = [(name, value, p) for p in parameters for name, value in optimizer.state.get(p, {}).items()]
    if not all(
        is_plain_tensor(value) and value.shape == (() if name == "step" else p.shape) for name, value, p in states
    ):
        yield "Adam's state is for other weights"
    if any(hook_tables(model)) or any(map(has_hooks, parameters)):
        yield "a network or the optimizer has hooks"


def _is_known(module: nn.Module) -> bool:
    return type(module) in KNOWN_MODULES and not _has_own_methods(module)


def _has_own_methods(thing: object) -> bool:
    return any(callable(getattr(type(thing), name, None)) for name in vars(thing))


def _structure(network: nn.Module) -> tuple[str, list[th.Size]]:
    return repr(network), [parameter.shape for parameter in network.parameters()]
