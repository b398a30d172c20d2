"""What the compiled twins of ``DoubleDQN`` stand for. A test traces the torch path to prove that nothing is missing.

When code that is listed here has been changed, its part runs in torch. A new loss or setting need not be added.
``"model: _loss"`` names a method of the model, and ``"torch: tanh"`` a function of a module.
"""

from typing import Any

from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.dqn.policies import QNetwork
from torch.nn import Sequential

from sb3_banana.ddqn import logs, policies, replay, targets
from sb3_banana.fused.layout import Head
from sb3_banana.fused.verdict import ACTING, LOSS, OPTIMIZER, SAMPLING, TARGET_UPDATE, Twins
from sb3_banana.recipe import boards, mirror, review, scaling
from sb3_banana.spaces import actions, masks


def find_head(network: Any) -> Head | None:
    if type(network).forward is not QNetwork.forward:
        return None
    if type(stack := network.q_net) is Sequential and type(stack[-1]) is actions.JointValues:
        return Head([], [list(stack)[:-1]], joint=stack[-1].table, planes=find_planes(network))
    return Head([], [[stack]], planes=find_planes(network))


def find_planes(network: Any) -> Any:
    return network.features_extractor if type(network.features_extractor) is boards.PlanesExtractor else None


NETWORK = (
    *(policies, actions, boards, masks, scaling),
    "policy: set_training_mode",
    "layer: __call__ forward _conv_forward outputs extract_features flat planes",
    "stable_baselines3.common.policies: preprocess_obs",
    "stable_baselines3.common.preprocessing: preprocess_obs is_image_space",
    "torch.nn.functional: linear conv2d layer_norm relu one_hot pad",
    "torch: tanh",
)
GRADIENT = (scaling, "model: _optimize", "optimizer: zero_grad", "torch.nn.utils: clip_grad_norm_")

TWINS = Twins(
    replace={
        ACTING: (
            *NETWORK,
            *("model: _greedy_actions", "policy: predict _predict obs_to_tensor", "layer: _predict"),
            "stable_baselines3.common.policies: is_image_space maybe_transpose obs_as_tensor is_vectorized_observation",
        ),
        SAMPLING: (
            *(replay, mirror, review, "model: _sample", "reviews: tamed"),
            "buffer: sample _get_samples _normalize_obs _normalize_reward to_torch",
        ),
        LOSS: (
            *(targets, logs, "reviews: capped", *NETWORK, *GRADIENT),
            "model: _penalize_gaps _loss _q_and_targets _record_values",
            "torch.nn.functional: mse_loss smooth_l1_loss kl_div",
        ),
        OPTIMIZER: (*GRADIENT, "optimizer: step"),
        TARGET_UPDATE: ("model: _update_target",),
    },
    buffer_classes=(ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, replay.NStepDictReplayBuffer),
    find_head=find_head,
    is_prioritized=lambda _: False,
    hooks=(masks.mask_values, scaling.scale_inputs, scaling.scale_values, scaling.shift_observations),
)
