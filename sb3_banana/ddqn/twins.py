"""What the compiled twins of ``DoubleDQN`` stand for. A test traces the torch path to prove that nothing is missing."""

from typing import Any

from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.dqn.policies import QNetwork

from sb3_banana.ddqn.replay import NStepDictReplayBuffer
from sb3_banana.fused.layout import Head
from sb3_banana.fused.verdict import ACTING, LOSS, OPTIMIZER, SAMPLING, TARGET_UPDATE, Twins
from sb3_banana.recipe import scaling
from sb3_banana.spaces import masks


def named(home: str, names: str) -> tuple[str, ...]:
    """``named("model.", "train _loss")`` gives the entries ``"model.train"`` and ``"model._loss"``."""
    return tuple(home + name for name in names.split())


def find_head(network: Any) -> Head | None:
    """That of SB3's ``QNetwork``."""
    return Head([], [[network.q_net]]) if type(network).forward is QNetwork.forward else None


NETWORK = (
    *named("layer.", "__call__ forward _conv_forward extract_features"),
    *named("policy.", "set_training_mode"),
    *named("sb3_banana.ddqn.policies:", "_set_mode"),
    *named("sb3_banana.spaces.masks:", "mask_values legal_only legal_actions"),
    *named(
        "sb3_banana.recipe.scaling:", "scale_inputs scale_values unit_of shift_observations from_origin precise_parts"
    ),
    *named("stable_baselines3.common.policies:", "preprocess_obs"),
    *named("stable_baselines3.common.preprocessing:", "preprocess_obs is_image_space"),
    *named("torch.nn.functional:", "linear conv2d layer_norm relu one_hot"),
    *named("torch:", "tanh"),
)
GRADIENT = (
    "model._optimize",
    "sb3_banana.recipe.scaling:unitless",
    "optimizer.zero_grad",
    "torch.nn.utils:clip_grad_norm_",
)

TWINS = Twins(
    replace={
        ACTING: (
            *NETWORK,
            *named("model.", "_greedy_actions"),
            *named("policy.", "predict _predict obs_to_tensor"),
            *named("layer.", "_predict"),
            *named("stable_baselines3.common.policies:", "is_image_space maybe_transpose obs_as_tensor"),
            *named("stable_baselines3.common.policies:", "is_vectorized_observation"),
        ),
        SAMPLING: (
            *named("model.", "_sample"),
            "sb3_banana.recipe.review:Reviews.tamed",
            *named("buffer.", "sample _get_samples _normalize_obs _normalize_reward to_torch"),
            *named("sb3_banana.ddqn.ddqn:", "mirror_half"),
            *named("sb3_banana.ddqn.replay:", "transitions_at"),
        ),
        LOSS: (
            *NETWORK,
            *GRADIENT,
            *named("model.", "_penalize_gaps _loss _q_and_targets"),
            # These two still run, but they have to pass the twins' batches and networks on untouched.
            *("sb3_banana.ddqn.ddqn:DoubleDQN.train", "sb3_banana.ddqn.targets:assign_roles"),
            *named("sb3_banana.ddqn.targets:", "action_gaps td_target td_losses"),
            *named("torch.nn.functional:", "mse_loss smooth_l1_loss"),
        ),
        OPTIMIZER: (*GRADIENT, "optimizer.step"),
        TARGET_UPDATE: ("model._update_target", "sb3_banana.ddqn.ddqn:polyak_update"),
    },
    buffer_classes=(ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, NStepDictReplayBuffer),
    find_head=find_head,
    is_prioritized=lambda _: False,
    hooks=(masks.mask_values, scaling.scale_inputs, scaling.scale_values, scaling.shift_observations),
)
