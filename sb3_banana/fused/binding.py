"""Hands a model's tensors to compiled code by address, and notices when the model has changed under it."""

from itertools import chain
from typing import Any

import numpy as np
import torch as th

from sb3_banana.fused import updates
from sb3_banana.fused.allow_list import ADAM_EXTRAS, LOSS, OPTIMIZER, TARGET_UPDATE, Inspection

ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")


class Binding:
    """``tables`` holds addresses, ``[role, parameter]``, with a row for each role that the allowed parts need."""

    def __init__(self, inspection: Inspection) -> None:
        model, parts = inspection.model, inspection.fused_parts
        self.online, target = list(model.q_net.parameters()), list(model.q_net_target.parameters())
        self.optimizer = model.policy.optimizer
        roles = {updates.ONLINE: self.online}
        if parts & {LOSS, TARGET_UPDATE}:
            roles[updates.TARGET] = target
        if LOSS in parts:
            roles[updates.GRADIENT] = self.gradients = list(map(th.zeros_like, self.online))
        if OPTIMIZER in parts:
            states = [_adam_state(self.optimizer, parameter) for parameter in self.online]
            for role, name in enumerate(ADAM_STATE, updates.FIRST_MOMENT):
                roles[role] = [state[name] for state in states]
        self.tables = np.zeros((len(updates.ROLES), len(self.online)), np.int64)
        for role, tensors in roles.items():
            self.tables[role] = [tensor.data_ptr() for tensor in tensors]
        self.sizes = np.array([parameter.numel() for parameter in self.online], np.int64)

        lookups = {(id(owner), name): (owner, name) for owner, name in inspection.lookups}  # each one once
        self.owners, self.names = zip(*lookups.values(), strict=True)
        self.parameters, self.hook_tables = self.online + target, inspection.hook_tables
        self.members = inspection.members + ([self.optimizer.state, *states] if OPTIMIZER in parts else [])
        # Holding these keeps every address and id valid, whatever becomes of the model's own objects.
        self.held = [tensor.detach() for tensor in chain(*roles.values())], list(map(dict, self.members))
        self.fingerprint = self._fingerprint()

    def is_stale(self) -> bool:
        """Whether a part has been swapped: ``set_parameters`` replaces Adam's state, and a callback anything."""
        return self._fingerprint() != self.fingerprint

    def _fingerprint(self) -> list[Any]:
        """It is taken before every gradient step, so it loops with ``map``, which is faster."""
        groups = self.optimizer.param_groups
        return [
            len(groups),
            id(self.optimizer.state),
            *map(groups[0].get, ADAM_EXTRAS),
            *map(getattr, self.owners, self.names),
            *map(len, filter(None, self.hook_tables)),
            *map(th.Tensor.data_ptr, self.parameters),
            *map(id, chain.from_iterable(map(dict.values, self.members))),
        ]


def _adam_state(optimizer: th.optim.Optimizer, parameter: th.Tensor) -> dict[str, th.Tensor]:
    state = optimizer.state[parameter]
    if not state:  # as Adam does on its first step
        state.update({name: th.zeros_like(parameter) for name in ADAM_STATE}, step=th.tensor(0.0, dtype=th.float32))
    return state
