"""Folding dueling heads and batch normalizations into a plain stack of linear layers."""

import torch as th

from sb3_banana.agents.importing.readings import Chain, Reading

Linear = tuple[th.Tensor, th.Tensor]  # weight and bias


def fold(reading: Reading, activation: str) -> list[Linear]:
    """A stack with the reading's greedy actions. If ``value_folds``, it computes Q = V + A - mean(A), and else A."""
    to_actions = _without_norms(reading.trunk + reading.advantage, reading)
    if not value_folds(reading, activation):
        return to_actions
    to_value, shared = _without_norms(reading.trunk + reading.value, reading), len(reading.trunk)
    depth = max(len(to_actions), len(to_value))
    stack = to_actions[:shared]
    for a, v in zip(_deepened(to_actions, depth)[shared:], _deepened(to_value, depth)[shared:], strict=True):
        # The heads run side by side. Their first layers share an input, and the later ones each keep to their own.
        weight = th.cat([a[0], v[0]]) if len(stack) == shared else th.block_diag(a[0], v[0])
        stack.append((weight, th.cat([a[1], v[1]])))
    weight, bias = stack.pop()
    return [*stack, (_dueling_sum(weight), _dueling_sum(bias))]


def value_folds(reading: Reading, activation: str) -> bool:
    """Heads of unequal depth need ``_deepened``, which needs a ReLU before the shorter head's last layer."""
    shorter, longer = sorted((len(reading.advantage), len(reading.value)))
    return shorter == longer or (shorter > 0 and activation == "relu" and len(reading.trunk) + shorter > 1)


def _dueling_sum(rows: th.Tensor) -> th.Tensor:
    advantages, value = rows[:-1], rows[-1]
    return value + advantages - advantages.mean(dim=0)


def _deepened(stack: list[Linear], depth: int) -> list[Linear]:
    """Identity layers before the last change nothing, since the ReLU of a ReLU's output is that output."""
    width = stack[-1][0].shape[1]
    identities = ((th.eye(width).double(), th.zeros(width).double()) for _ in range(depth - len(stack)))
    return [*stack[:-1], *identities, stack[-1]]


def _without_norms(chain: Chain, reading: Reading) -> list[Linear]:
    """Each normalization joins the layer that it touches: the one before it, or after an activation the next one."""
    norm_of = {host: norm for norm, host in reading.norms}
    stack = []
    for previous, layer in zip((None, *chain), chain, strict=False):
        weight, bias = layer.weight, layer.bias
        if (norm := norm_of.get(previous)) and (previous is None or not reading.norm_first):
            weight, bias = weight * norm.weight, weight @ norm.bias + bias
        if (norm := norm_of.get(layer)) and (layer is chain[-1] or reading.norm_first):
            weight, bias = norm.weight[:, None] * weight, norm.weight * bias + norm.bias
        stack.append((weight, bias))
    return stack
