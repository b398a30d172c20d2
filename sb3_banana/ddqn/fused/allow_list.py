"""When the fused path may run. It must recognize every part of a model: whatever it does not know, torch runs."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from sb3_banana.ddqn.policies import MlpPolicy

# The methods for which the fused path has twins. If one is replaced, on a subclass or on the model, torch runs.
TWINNED_METHODS = (
    "train",
    "_sample",
    "_loss",
    "_optimize",
    "_update_target",
    "_update_learning_rate",
    "predict",
    "_greedy_actions",
)
ADAM_EXTRAS = ("amsgrad", "weight_decay", "maximize", "capturable", "differentiable")


def obstacles(model: Any, definition: type) -> Iterator[str]:
    """Why ``model`` needs torch. ``definition`` is the class whose methods have twins. Ask for the first only."""
    yield from shared_obstacles(model, definition, TWINNED_METHODS)
    if not is_stock(model.policy, DQNPolicy, MlpPolicy) or model.q_net is not model.policy.q_net:
        yield "the policy is not SB3's MlpPolicy"
    if not (_is_relu_mlp(model.q_net) and _is_relu_mlp(model.q_net_target)) or not _have_equal_shapes(model):
        yield "the networks are not plain ReLU MLPs"
    yield from optimizer_obstacles(model)


def shared_obstacles(model: Any, definition: type, twinned_methods: Sequence[str]) -> Iterator[str]:
    """Those that do not depend on the kind of network."""
    if not model.fused:
        yield "fused=False"
    for name in twinned_methods:
        method = getattr(getattr(model, name), "__func__", None)
        if method is not getattr(definition, name) or _is_patched(method):
            yield f"{type(model).__name__} has its own {name}"
    if model.device.type != "cpu":
        yield f"the device is {model.device}"
    space = model.observation_space
    if not isinstance(space, spaces.Box) or space.dtype != np.float32 or len(space.shape) != 1 or is_image_space(space):
        yield "observations are not float32 vectors"
    if model.get_vec_normalize_env() is not None:
        yield "the environment is under VecNormalize"
    if not is_stock(model.replay_buffer, ReplayBuffer, NStepReplayBuffer) or model.replay_buffer.optimize_memory_usage:
        yield "the replay buffer is not SB3's plain or n-step one"
    if model.replay_buffer.obs_shape != space.shape or model.replay_buffer.observations.dtype != np.float32:
        yield "the replay buffer holds other observations"


def _is_patched(method: Any) -> bool:
    """Whether it was put on our class from outside. Unlike ``__module__``, its globals survive ``functools.wraps``."""
    return not getattr(method, "__globals__", {}).get("__name__", "").startswith(("sb3_banana.", "stable_baselines3."))


def optimizer_obstacles(model: Any) -> Iterator[str]:
    if not all(parameter.requires_grad for parameter in model.q_net.parameters()):
        yield "some weights are frozen"
    if not _is_plain_adam(model.policy.optimizer, list(model.q_net.parameters())):
        yield "the optimizer is not plain Adam"
    if any(hook_tables(model)):
        yield "a network or the optimizer has hooks"


def is_stock(thing: object, *classes: type) -> bool:
    """Exactly one of these classes, with no method replaced on the instance."""
    return type(thing) in classes and not any(callable(getattr(type(thing), name, None)) for name in vars(thing))


def _is_relu_mlp(network: Any) -> bool:
    if not (is_stock(network, QNetwork) and is_stock(network.q_net, nn.Sequential)):
        return False
    layers = list(network.q_net)
    return (
        is_stock(network.features_extractor, FlattenExtractor)
        and len(layers) % 2 == 1
        and all(is_stock(layer, nn.ReLU) for layer in layers[1::2])
        and all(is_stock(layer, nn.Linear) for layer in layers[::2])
        and len(list(network.parameters())) == len(layers) + 1  # a weight and a bias each, none shared
        and all(map(is_plain_tensor, network.parameters()))
    )


def _have_equal_shapes(model: Any) -> bool:
    """The compiled code checks no bounds, so this must."""
    widths = layer_widths(model)
    shapes = [shape for inputs, outputs in pairwise(widths) for shape in ((outputs, inputs), (outputs,))]
    networks = (model.q_net, model.q_net_target)
    return widths[-1] == model.action_space.n and all([p.shape for p in n.parameters()] == shapes for n in networks)


def layer_widths(model: Any) -> list[int]:
    return [model.observation_space.shape[0], *(layer.out_features for layer in model.q_net.q_net[::2])]


def is_plain_tensor(tensor: th.Tensor) -> bool:
    return tensor.dtype == th.float32 and tensor.is_cpu and tensor.is_contiguous()


def _is_plain_adam(optimizer: Any, parameters: list[nn.Parameter]) -> bool:
    if not is_stock(optimizer, th.optim.Adam) or len(optimizer.param_groups) != 1:
        return False
    group = optimizer.param_groups[0]
    return (
        list(map(id, group["params"])) == list(map(id, parameters))
        and not any(map(group.get, ADAM_EXTRAS))
        and all(
            is_plain_tensor(value) and value.shape == (() if name == "step" else parameter.shape)
            for parameter in parameters
            for name, value in optimizer.state.get(parameter, {}).items()
        )
    )


def hook_tables(model: Any) -> list[dict]:
    """Where torch keeps the hooks that it would call during a forward pass, a backward pass or a step."""
    kinds = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    tables = [getattr(module, f"_{kind}") for module in model.policy.modules() for kind in kinds]
    tables += [getattr(nn.modules.module, f"_global_{kind}") for kind in kinds]
    # A tensor has no table before its first hook, and keeps an empty one after its last.
    tables += [table for parameter in model.q_net.parameters() for table in _tensor_hook_tables(parameter)]
    return [
        *tables,
        _global_optimizer_pre_hooks,
        _global_optimizer_post_hooks,
        model.policy.optimizer._optimizer_step_pre_hooks,
        model.policy.optimizer._optimizer_step_post_hooks,
    ]


def _tensor_hook_tables(parameter: th.Tensor) -> list[Any]:
    tables = parameter._backward_hooks, parameter._post_accumulate_grad_hooks
    return [table for table in tables if table is not None]
