"""What the compiled twins of ``Rainbow`` stand for, beyond those of ``DoubleDQN``."""

from operator import attrgetter
from typing import Any

from sb3_banana.ddqn import twins as plain
from sb3_banana.ddqn.twins import named
from sb3_banana.fused.layout import Head
from sb3_banana.fused.verdict import ACTING, LOSS, SAMPLING
from sb3_banana.rainbow.noisy import NoisyLinear
from sb3_banana.rainbow.policies import RainbowQNetwork


def find_head(network: Any) -> Head | None:
    if type(network).forward is not RainbowQNetwork.forward:
        return plain.find_head(network)
    streams = [
        [module for layer in stream.layers for module in (stream.activation, layer)][1:]
        for stream in (network.action_stream, network.value_stream)
        if stream is not None
    ]
    noisy = NoisyLinear if network.head.noisy else None
    return Head([network.trunk], streams, noisy, network.atoms if network.head.n_atoms > 1 else None)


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
    find_head=find_head,
    is_prioritized=attrgetter("prioritized"),
)
