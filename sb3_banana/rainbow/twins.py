"""What the compiled twins of ``Rainbow`` stand for, beyond those of ``DoubleDQN``."""

from operator import attrgetter
from typing import Any

from sb3_banana.ddqn import twins as plain
from sb3_banana.fused.layout import Head
from sb3_banana.fused.verdict import ACTING, LOSS, SAMPLING
from sb3_banana.rainbow import categorical, noisy, policies, priorities


def find_head(network: Any) -> Head | None:
    if type(network).forward is not policies.RainbowQNetwork.forward:
        return plain.find_head(network)
    streams = [
        [module for layer in stream.layers for module in (stream.activation, layer)][1:]
        for stream in (network.action_stream, network.value_stream)
        if stream is not None
    ]
    layer = noisy.NoisyLinear if network.head.noisy else None
    joint = getattr(getattr(network, "joint_values", None), "table", None)
    atoms = network.atoms if network.head.n_atoms > 1 else None
    return Head([network.trunk], streams, layer, atoms, joint, plain.find_planes(network))


MORE = {ACTING: (policies, noisy), SAMPLING: (priorities,), LOSS: (policies, noisy, categorical)}

TWINS = plain.TWINS._replace(
    replace={part: (*entries, *MORE.get(part, ())) for part, entries in plain.TWINS.replace.items()},
    find_head=find_head,
    is_prioritized=attrgetter("prioritized"),
)
