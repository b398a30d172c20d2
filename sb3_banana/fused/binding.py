"""Hands a model's tensors to compiled code by address, and notices when the model has changed under it."""

from itertools import chain
from typing import Any

import numpy as np
import torch as th

from sb3_banana.fused.kernels import updates
from sb3_banana.fused.verdict import ACTING, ADAM_EXTRAS, LOSS, OPTIMIZER, TARGET_UPDATE, Verdict, has_coupled_decay

ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")


class Binding:
    """``tables`` holds addresses, ``[role, parameter]``, with a row for each role that the allowed parts need."""

    def __init__(self, verdict: Verdict, networks: tuple[th.nn.Module, ...], optimizer: th.optim.Optimizer) -> None:
        self.online, target = (list(network.parameters()) for network in networks)
        self.optimizer, parts = optimizer, verdict.fused_parts
        roles: dict[int, list[Any]] = {updates.ONLINE: self.online}
        if parts & {ACTING, LOSS, TARGET_UPDATE}:
            roles[updates.TARGET] = target
        if LOSS in parts:
            roles[updates.GRADIENT] = self.gradients = list(map(th.zeros_like, self.online))
        if OPTIMIZER in parts:
            states = [_adam_state(self.optimizer, parameter) for parameter in self.online]
            for role, name in enumerate(ADAM_STATE, updates.FIRST_MOMENT):
                roles[role] = [state[name] for state in states]
        self.tables = np.zeros((len(updates.ROLES), len(self.online)), np.int64)
        self.roles, self.tensors = list(roles), list(chain(*roles.values()))
        self.forms = list(map(_form, self.tensors))
        self.weights = self.online + roles.get(updates.TARGET, [])
        self.addresses: list[int] = []
        self.follow_tensors()
        self.sizes = np.array([parameter.numel() for parameter in self.online], np.int64)

        lookups = {(id(owner), name): (owner, name) for owner, name in verdict.lookups}  # each one once
        self.owners, self.names = zip(*lookups.values(), strict=True)
        self.growing = list({id(table): table for table in verdict.growing}.values())
        self.namespaces = [vars(module).values() for module in verdict.modules]
        self.members = verdict.members + ([self.optimizer.state, *states] if OPTIMIZER in parts else [])
        self.held = list(map(dict, self.members))  # so that no new object can take the id of an old one
        self.fingerprint = self._fingerprint()

    def follow_tensors(self) -> bool:
        """Renew the addresses, which change with ``tensor.data = ...``. False if compiled code cannot follow."""
        addresses = list(map(th.Tensor.data_ptr, self.tensors))
        if addresses != self.addresses:
            if list(map(_form, self.tensors)) != self.forms:
                return False
            self.tables[self.roles] = np.reshape(addresses, (len(self.roles), -1))
            # Holding the memory keeps every address valid, whatever becomes of the model's own tensors.
            self.addresses, self.memory = addresses, [tensor.detach() for tensor in self.tensors]
        return True

    def follow_weights(self) -> bool:
        """The same in a third of the time, where nothing could have moved gradients or moments but not the weights."""
        return (
            list(map(th.Tensor.data_ptr, self.weights)) == self.addresses[: len(self.weights)] or self.follow_tensors()
        )

    def is_stale(self) -> bool:
        """Whether a part has been swapped: ``set_parameters`` replaces Adam's state, and a callback anything."""
        return self._fingerprint() != self.fingerprint or not self.follow_tensors()

    def _fingerprint(self) -> list[Any]:
        """It is taken before every gradient step, so it loops with ``map``, which is faster."""
        groups = self.optimizer.param_groups
        return [
            len(groups),
            id(self.optimizer.state),
            *map(groups[0].get, ADAM_EXTRAS),
            has_coupled_decay(groups[0]),
            *map(getattr, self.owners, self.names),
            *chain.from_iterable(self.namespaces),
            *map(len, self.growing),
            *map(id, chain.from_iterable(map(dict.values, self.members))),
        ]


def _form(tensor: th.Tensor) -> tuple:
    return tensor.shape, tensor.dtype, tensor.device, tensor.is_contiguous()


def _adam_state(optimizer: th.optim.Optimizer, parameter: th.Tensor) -> dict[str, th.Tensor]:
    state = optimizer.state[parameter]
    if not state:  # as Adam does on its first step
        state.update({name: th.zeros_like(parameter) for name in ADAM_STATE}, step=th.tensor(0.0, dtype=th.float32))
    return state
