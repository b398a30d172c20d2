"""What the compiled twins of ``Rainbow`` stand for, beyond those of ``DoubleDQN``."""

from operator import attrgetter
from typing import Any

from torch import nn

from sb3_banana.ddqn import twins as plain
from sb3_banana.ddqn.twins import named
from sb3_banana.fused.layout import Layers
from sb3_banana.fused.verdict import ACTING, LOSS, SAMPLING
from sb3_banana.rainbow.noisy import NoisyLinear
from sb3_banana.rainbow.policies import RainbowQNetwork


def find_layers(network: Any) -> Layers | None:
    if not isinstance(network, RainbowQNetwork) or type(network.trunk) is not nn.Sequential:
        return plain.find_layers(network)
    streams = [
        [module for layer in stream.layers for module in (stream.activation, layer)][1:]
        for stream in (network.action_stream, network.value_stream)
        if stream is not None
    ]
    layer = NoisyLinear if network.head.noisy else nn.Linear
    return Layers(list(network.trunk), streams, layer, network.atoms if network.head.n_atoms > 1 else None)


NETWORK = ("layer.outputs", "sb3_banana.rainbow.policies:draw_noise", "sb3_banana.ddqn.policies:dueling")
MORE = {
    ACTING: NETWORK,
    SAMPLING: (
        *named("sb3_banana.rainbow.rainbow:", "samples_at mirror_half"),
        "sb3_banana.rainbow.priorities:transitions_at",
    ),
    LOSS: (
        *NETWORK,
        *named("sb3_banana.rainbow.categorical:", "logits_and_target _of_actions project kl_divergence legal_only"),
        *named("torch.nn.functional:", "kl_div"),
    ),
}

TWINS = plain.TWINS._replace(
    replace={part: (*entries, *MORE.get(part, ())) for part, entries in plain.TWINS.replace.items()},
    find_layers=find_layers,
    is_prioritized=attrgetter("prioritized"),
)
