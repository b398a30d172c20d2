"""Which parts of a model have a compiled twin. Whatever is not recognized here runs in torch."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_banana.fused.definitions import Lookup, changes
from sb3_banana.fused.layout import Layout, describe, is_plain_tensor

DEFINITION = "sb3_banana.ddqn.ddqn"  # the module of the class whose methods have twins
PARTS = (
    "the rollout loop",
    "acting",
    "storing",
    "train()",
    "sampling",
    "the loss",
    "the optimizer",
    "the target update",
)
LOOP, ACTING, STORING, TRAIN, SAMPLING, LOSS, OPTIMIZER, TARGET_UPDATE = PARTS
ADAM_EXTRAS = ("amsgrad", "weight_decay", "maximize", "capturable", "differentiable")
HOOK_KINDS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class Inspection:
    """What keeps each part of ``model`` on the torch path.

    :param any_device: Judge the model as if it were on the CPU.
    """

    def __init__(self, model: Any, any_device: bool = False) -> None:
        self.model = model
        self.definition = next(cls for cls in type(model).__mro__ if cls.__module__ == DEFINITION)
        self.is_rainbow = hasattr(model, "_draw_by_priority")
        self.layout: Layout | None = None
        # What the verdict rests on, for the engine to watch: attributes, and the tables in which torch keeps hooks.
        self.lookups: list[Lookup] = [(model, name) for name in ("fused", "policy", "replay_buffer", "env")]
        self.hook_tables: list[dict] = []
        try:
            # Each module's children and weights. A swap of one shows in these.
            self.members = [table for m in model.policy.modules() for table in (m._modules, m._parameters) if table]
            general = next(self._general(any_device), None)
            self.obstacles = dict.fromkeys(PARTS, general) if general else self._by_part()
        except AttributeError as error:  # some of torch's names are private, and may go in any release
            self.obstacles = dict.fromkeys(PARTS, f"the fused path cannot inspect this model: {error}")
        self.fused_parts = set(PARTS) - self.obstacles.keys()

    def _general(self, any_device: bool) -> Iterator[str]:
        space = self.model.observation_space
        if not self.model.fused:
            yield "fused=False"
        if not isinstance(space, spaces.Box) or len(space.shape) != 1:
            yield "the observations are not vectors"
        devices = {self.model.device, *(parameter.device for parameter in self.model.policy.parameters())}
        yield from (f"the device is {device}" for device in devices if device.type != "cpu" and not any_device)

    def _by_part(self) -> dict[str, str]:
        network, buffer, gradients = (next(own, None) for own in (self._network(), self._buffer(), self._gradients()))
        model, policy, replay = self.model, self.model.policy, self.model.replay_buffer
        loop = self._changed(super(self.definition, model), "collect_rollouts")  # acting and storing are part of it
        train = self._changed(self.definition, "train")  # a subclass's train() may call this one, and keeps its speed
        mode = self._changed(policy, "set_training_mode")
        self.has_plain_mode = not (network or mode)
        found = {
            LOOP: loop,
            ACTING: loop
            or network
            or self._changed(model, "_sample_action", "predict", "_greedy_actions")
            or self._changed(policy, "predict", "_predict", "obs_to_tensor")
            or self._changed(model.q_net, "_predict"),
            STORING: loop
            or buffer
            or self._changed(model, "_store_transition", "_update_info_buffer")
            or self._changed(replay, "add"),
            TRAIN: train,
            LOSS: train or network or mode or gradients or next(self._loss(), None),
            OPTIMIZER: gradients or next(self._optimizer(), None),
            TARGET_UPDATE: next(self._target_update(), None),
        }
        found[SAMPLING] = (
            found[LOSS]  # the compiled batch serves the compiled loss only
            or buffer
            or self._changed(model, "_sample")
            or self._changed(replay, "sample", "_get_samples", "_normalize_obs", "_normalize_reward", "to_torch")
        )
        return {part: reason for part in PARTS if (reason := found[part])}

    def _changed(self, owner: Any, *names: str) -> str | None:
        return next((change for name in names for change in changes(owner, name, self.lookups)), None)

    def _has_hooks(self, tables: list[dict]) -> bool:
        self.hook_tables += tables
        return any(tables)

    def _network(self) -> Iterator[str]:
        model, networks = self.model, (self.model.q_net, self.model.q_net_target)
        self.lookups += [(model, "q_net"), (model, "q_net_target")]
        modules = [module for network in networks for module in network.modules()]
        if change := self._changed(th.nn.functional, "linear", "relu"):
            yield change
        for module in (module for module in modules if type(module) is not th.nn.ModuleList):
            names = (name for name in ("forward", "outputs", "extract_features") if hasattr(type(module), name))
            if change := self._changed(module, *names):
                yield change
        tables = [getattr(module, f"_{kind}") for module in modules for kind in HOOK_KINDS]
        if self._has_hooks(tables + [getattr(th.nn.modules.module, f"_global_{kind}") for kind in HOOK_KINDS]):
            yield "a network has hooks"
        sizes = model.observation_space.shape[0], int(model.action_space.n)
        online, target = (describe(network, *sizes) for network in networks)
        if online is None or online != target or model.q_net is not model.policy.q_net:
            yield "the networks are not MLPs with ReLUs"
        self.layout = online

    def _buffer(self) -> Iterator[str]:
        buffer, space = self.model.replay_buffer, self.model.observation_space
        if type(buffer) not in (ReplayBuffer, NStepReplayBuffer) or buffer.optimize_memory_usage:
            yield "the replay buffer is not SB3's plain one"
        if buffer.obs_shape != space.shape or buffer.observations.dtype != np.float32:
            yield "the replay buffer does not hold float32 vectors"
        if self.model.get_vec_normalize_env() is not None:
            yield "the environment is under VecNormalize"

    def _gradients(self) -> Iterator[str]:
        optimizer = self.model.policy.optimizer
        self.lookups.append((self.model.policy, "optimizer"))
        if change := self._changed(self.model, "_optimize") or self._changed(optimizer, "zero_grad"):
            yield change
        if change := self._changed(th.nn.utils, "clip_grad_norm_"):
            yield change
        optimized = [id(parameter) for group in optimizer.param_groups for parameter in group["params"]]
        if optimized != list(map(id, self.model.q_net.parameters())):
            yield "the optimizer does not hold just the online network's weights"

    def _loss(self) -> Iterator[str]:
        model = self.model
        if change := self._changed(model, "_loss", "_penalize_gaps", "_q_and_targets", "_record_values"):
            yield change
        plain = [getattr(type(model), name) is getattr(self.definition, name) for name in ("_loss", "_sample")]
        if any(plain) if self.is_rainbow else hasattr(model.q_net, "action_stream"):
            yield "parts of DoubleDQN and Rainbow are mixed"
        if self.layout is not None and self.layout.draws:
            self.lookups.append((model, "detach_target"))
            if not model.detach_target:
                yield "detach_target=False with noisy layers"
        for parameter in model.q_net.parameters():
            self.lookups += [(parameter, name) for name in ("requires_grad", *TENSOR_HOOKS)]
            if not parameter.requires_grad:
                yield "some weights are frozen"
            if any(getattr(parameter, name) is not None for name in TENSOR_HOOKS):
                yield "a weight has hooks"

    def _optimizer(self) -> Iterator[str]:
        optimizer, parameters = self.model.policy.optimizer, list(self.model.q_net.parameters())
        if change := self._changed(optimizer, "step"):
            yield change
        group, *more_groups = optimizer.param_groups
        is_adam = type(optimizer) is th.optim.Adam and "step" not in vars(optimizer)  # a scheduler of torch's wraps it
        if not is_adam or more_groups or any(map(group.get, ADAM_EXTRAS)):
            yield "the optimizer is not plain Adam"
        for parameter in parameters:
            for name, tensor in {"weights": parameter, **optimizer.state.get(parameter, {})}.items():
                fits = tensor.shape == (() if name == "step" else parameter.shape)
                if not (fits and is_plain_tensor(tensor) and tensor.is_cpu):
                    yield "the optimizer's tensors are not float32 on the CPU"
        owners = {"_optimizer_step": optimizer, "_global_optimizer": import_module("torch.optim.optimizer")}
        tables = [getattr(owner, f"{name}_{when}_hooks") for name, owner in owners.items() for when in ("pre", "post")]
        if self._has_hooks(tables):
            yield "the optimizer has hooks"

    def _target_update(self) -> Iterator[str]:
        if change := self._changed(self.model, "_update_target"):
            yield change
        online, target = list(self.model.q_net.parameters()), list(self.model.q_net_target.parameters())
        if [p.shape for p in online] != [p.shape for p in target] or not all(map(is_plain_tensor, online + target)):
            yield "the networks are not float32 copies of each other"
        if self.model.batch_norm_stats:
            yield "the networks have batch normalization"

    def summary(self) -> str:
        """Which parts run where, and why."""
        obstacles = dict(self.obstacles)
        if not self.fused_parts:
            return f"torch ({obstacles[LOSS]})"
        if getattr(self.model.train, "__func__", None) is not vars(self.definition)["train"]:
            obstacles.setdefault(TRAIN, f"{type(self.model).__name__} has its own train")
        parts: dict[str, list[str]] = {}
        for part, reason in obstacles.items():
            parts.setdefault(reason, []).append(part)
        in_torch = [f"torch for {' and '.join(names)} ({reason})" for reason, names in parts.items()]
        return ", ".join([*in_torch, "fused for the rest"]) if in_torch else "fused"
