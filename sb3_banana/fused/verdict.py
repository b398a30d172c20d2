"""Which parts of a model have a compiled twin. Whatever is not recognized here runs in torch."""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from itertools import chain, product
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numba
import numpy as np
import torch as th

from sb3_banana.fused.definitions import SEALS, Seal, alteration, holders
from sb3_banana.fused.kernels.losses import LOSSES
from sb3_banana.fused.layout import Head, Layout, NoTwinError, describe, is_plain_tensor

ACTING, SAMPLING, LOSS, OPTIMIZER, TARGET_UPDATE = PARTS = (
    "acting",
    "sampling",
    "the loss",
    "the optimizer",
    "the target update",
)
ADAM_EXTRAS = ("amsgrad", "maximize", "capturable", "differentiable")
HOOK_KINDS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class Learner(Protocol):
    """A ``DoubleDQN`` or a subclass. That class lies above this package, which sees it through these attributes."""

    policy: Any
    q_net: Any
    q_net_target: Any
    replay_buffer: Any

    def __getattr__(self, name: str) -> Any:
        """Its settings, and the methods that the twins stand for."""


class Twins(NamedTuple):
    """What an algorithm declares about its twins.

    :param replace: For each part, the code that does not run while the twin does. Ours is given as whole modules. A
        library's functions are named as ``"module: names"``, in the module where their caller finds them. Methods,
        which a user may override, are named likewise, after one of the objects in ``functions_of``.
    :param buffer_classes: The buffers whose sampling the twin knows.
    :param find_head: Reads a Q-network. It gives None for one that the algorithm's twins do not know.
    :param is_prioritized: Whether a model draws its batches with ``_draw_by_priority``.
    :param hooks: The forward hooks that the twins know.
    """

    replace: dict[str, tuple[ModuleType | str, ...]]
    buffer_classes: tuple[type, ...]
    find_head: Callable[[th.nn.Module], Head | None]
    is_prioritized: Callable[[Learner], bool]
    hooks: tuple[Callable[..., Any], ...]

    def __set_name__(self, algorithm: type, _: str) -> None:
        """Python calls this as it makes the class that declares these twins, so before that can be patched."""
        Seal(sys.modules.get(algorithm.__module__, ModuleType(algorithm.__module__)), algorithm)
        for entry in (entry for entries in self.replace.values() for entry in entries):
            if isinstance(entry, ModuleType) and entry not in SEALS:
                Seal(entry)


class Verdict(NamedTuple):
    """Why each of some parts has to run in torch, and what to watch for a change of that."""

    obstacles: dict[str, str]
    layout: Layout | None
    lookups: list[tuple[Any, str]]  # objects, and the names of their attributes
    growing: list[dict]  # to which a hook or a patch would be added
    modules: set[ModuleType]
    members: list[dict]  # each module's children, weights and buffers

    @property
    def fused_parts(self) -> set[str]:
        return set(PARTS) - self.obstacles.keys()

    def __str__(self) -> str:
        if not self.fused_parts:
            return f"torch ({self.obstacles[LOSS]})"
        parts: dict[str, list[str]] = {}
        for part, reason in self.obstacles.items():
            parts.setdefault(reason, []).append(part)
        in_torch = [f"torch for {' and '.join(names)} ({reason})" for reason, names in parts.items()]
        return ", ".join([*in_torch, "fused for the rest"]) if in_torch else "fused"


def judge(model: Learner, twins: Twins, any_device: bool = False) -> Verdict:
    """:param any_device: Judge the model as if it were on the CPU."""
    inspection = _Inspection(model, twins)
    try:
        members = [table for m in model.policy.modules() for table in (m._modules, m._parameters, m._buffers) if table]
        general = next(inspection.general(any_device), None)
        obstacles = dict.fromkeys(PARTS, general) if general else inspection.by_part()
    except (AttributeError, ImportError) as error:  # a library's private names may go in any release
        members, obstacles = [], dict.fromkeys(PARTS, f"the fused path cannot inspect this model: {error}")
    return Verdict(obstacles, inspection.layout, inspection.lookups, inspection.growing, inspection.modules, members)


def has_coupled_decay(group: dict[str, Any]) -> bool:
    """Whether Adam adds its weight decay to the gradient. ``AdamW`` does not."""
    return bool(group.get("weight_decay")) and not group.get("decoupled_weight_decay")


class _Inspection:
    """Each method yields obstacles, and notes what it has looked at."""

    def __init__(self, model: Learner, twins: Twins) -> None:
        self.model, self.twins, self.networks = model, twins, (model.q_net, model.q_net_target)
        self.layout: Layout | None = None
        names = ("fused", "policy", "q_net", "q_net_target", "replay_buffer", "env", "detach_target", "loss")
        self.lookups: list[tuple[Any, str]] = [(model.policy, "optimizer"), *((model, name) for name in names)]
        self.growing: list[dict] = []
        self.modules: set[ModuleType] = set()

    def general(self, any_device: bool) -> Iterator[str]:
        if not self.model.fused:
            yield "fused=False"
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            yield "NUMBA_DISABLE_JIT is set"
        if any(isinstance(module, th.nn.modules.conv._ConvNd) for module in self.model.q_net.modules()):
            yield from self.network()  # beside torch's convolutions, the other twins would gain little
        devices = {self.model.device, *(parameter.device for parameter in self.model.policy.parameters())}
        yield from (f"the device is {device}" for device in devices if device.type != "cpu" and not any_device)

    def by_part(self) -> dict[str, str]:
        altered = cache(lambda entry: next(filter(None, self.altered(entry)), None))  # parts share many entries
        code = {part: next(filter(None, map(altered, self.twins.replace[part])), None) for part in PARTS}
        network, gradients = next(self.network(), None), next(self.gradients(), None)
        found = {
            ACTING: code[ACTING] or network,
            LOSS: code[LOSS] or network or gradients or next(self.loss(), None),
            OPTIMIZER: code[OPTIMIZER] or gradients or next(self.optimizer(), None),
            TARGET_UPDATE: code[TARGET_UPDATE] or next(self.target_network(), None),
        }
        found[SAMPLING] = found[LOSS] or next(self.buffer(), None) or code[SAMPLING]  # it serves the compiled loss only
        return {part: reason for part in PARTS if (reason := found[part])}

    def altered(self, entry: ModuleType | str) -> Iterator[str | None]:
        if isinstance(entry, ModuleType):
            self.modules.add(entry)
            yield SEALS[entry].alteration()
            return
        for owner, name in functions_of(self.model, entry):
            places = [owner] if isinstance(owner, ModuleType) else [type(owner), *holders(type(owner), name)]
            self.lookups += [(owner, "__class__"), *((place, name) for place in places if hasattr(place, name))]
            self.modules |= {SEALS[place].module for place in places if place in SEALS}
            self.growing.append(vars(owner))
            yield alteration(owner, name)

    def has_hooks(self, tables: list[dict]) -> bool:
        self.growing += tables
        return any(hook not in self.twins.hooks for table in tables for hook in table.values())

    def network(self) -> Iterator[str]:
        model, spaces = self.model, (self.model.observation_space, int(self.model.policy.action_space.n))
        tables = [getattr(m, f"_{kind}") for net in self.networks for m in net.modules() for kind in HOOK_KINDS]
        if self.has_hooks(tables + [getattr(th.nn.modules.module, f"_global_{kind}") for kind in HOOK_KINDS]):
            yield "a network has hooks"
        try:
            online, target = (describe(net, self.twins.find_head(net), *spaces) for net in self.networks)
        except NoTwinError as error:
            yield str(error)
        else:
            if online != target or model.q_net is not model.policy.q_net:
                yield "the two networks differ"
            self.layout = online

    def buffer(self) -> Iterator[str]:
        buffer = self.model.replay_buffer
        if type(buffer) not in self.twins.buffer_classes or buffer.optimize_memory_usage:
            yield "the replay buffer is not SB3's plain one"
        if buffer.observation_space != self.model.observation_space or buffer.rewards.dtype != np.float32:
            yield "the replay buffer holds other observations"
        if self.model.get_vec_normalize_env() is not None:
            yield "the environment is under VecNormalize"

    def gradients(self) -> Iterator[str]:
        optimized = [id(weight) for group in self.model.policy.optimizer.param_groups for weight in group["params"]]
        if optimized != list(map(id, self.model.q_net.parameters())):
            yield "the optimizer does not hold just the online network's weights"

    def loss(self) -> Iterator[str]:
        if self.model.loss not in LOSSES:
            yield f"there is no twin for loss={self.model.loss!r}"
        if self.layout is not None and self.layout.draws and not self.model.detach_target:
            yield "detach_target=False with noisy layers"
        for parameter in self.model.q_net.parameters():
            self.lookups += [(parameter, name) for name in ("requires_grad", *TENSOR_HOOKS)]
            if not parameter.requires_grad:
                yield "some weights are frozen"
            if any(getattr(parameter, name) is not None for name in TENSOR_HOOKS):
                yield "a weight has hooks"

    def optimizer(self) -> Iterator[str]:
        optimizer = self.model.policy.optimizer
        group, *more_groups = optimizer.param_groups
        # A scheduler of torch's puts a step of its own on the optimizer.
        is_adam = type(optimizer) in (th.optim.Adam, th.optim.AdamW) and "step" not in vars(optimizer)
        if not is_adam or more_groups or any(map(group.get, ADAM_EXTRAS)) or has_coupled_decay(group):
            yield "the optimizer is not plain Adam or AdamW"
        for parameter in self.model.q_net.parameters():
            for name, tensor in {"weights": parameter, **optimizer.state.get(parameter, {})}.items():
                fits = tensor.shape == (() if name == "step" else parameter.shape)
                if not (fits and is_plain_tensor(tensor) and tensor.is_cpu):
                    yield "the optimizer's tensors are not float32 on the CPU"
        owners = {"_optimizer_step": optimizer, "_global_optimizer": import_module("torch.optim.optimizer")}
        tables = [getattr(owner, f"{name}_{when}_hooks") for name, owner in owners.items() for when in ("pre", "post")]
        if self.has_hooks(tables):
            yield "the optimizer has hooks"

    def target_network(self) -> Iterator[str]:
        online, target = (list(network.parameters()) for network in self.networks)
        if [p.shape for p in online] != [p.shape for p in target] or not all(map(is_plain_tensor, online + target)):
            yield "the networks are not float32 copies of each other"
        if self.model.batch_norm_stats:
            yield "the networks have batch normalization"


def functions_of(model: Learner, entry: str) -> Iterator[tuple[Any, str]]:
    """For an entry of ``Twins.replace``: the modules and objects that hold the functions, and their names."""
    objects: dict[str, Any] = {
        "model": [model],
        "policy": [model.policy],
        "buffer": [model.replay_buffer],
        "reviews": [model._reviews],
        "optimizer": [model.policy.optimizer],
        "layer": chain(model.q_net.modules(), model.q_net_target.modules()),
    }
    home, names = entry.split(":")
    for owner, name in product(objects.get(home) or [import_module(home)], names.split()):
        if holders(owner, name):
            yield owner, name
