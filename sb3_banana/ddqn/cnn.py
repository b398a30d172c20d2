"""A convolutional policy for first-person frames that is small enough to train on a CPU."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_banana.ddqn import policies

CONTRAST = 32.0  # this difference between pixel values, of 255, counts as 1


class ColumnFilters(nn.Conv1d):
    """A convolution of width 1, as a batched matrix product. On a CPU that takes half the time of ``Conv1d``."""

    def __init__(self, column_size: int, n_filters: int) -> None:
        super().__init__(column_size, n_filters, kernel_size=1)

    def forward(self, frames: th.Tensor) -> th.Tensor:
        assert self.bias is not None
        return th.baddbmm(self.bias[:, None], self.weight[:, :, 0].expand(frames.shape[0], -1, -1), frames)


class ColumnCNN(BaseFeaturesExtractor):
    """Slides filters one pixel wide and a whole frame tall across each frame of a stack.

    To a level camera, a column is a bearing and a row is a distance. So columns share their weights, and rows do not.

    :param observation_space: Stacked frames, channels first. They are read as 0 to 255: ``normalize_images=False``.
    :param features_dim: Units in the layer that combines all columns of all frames.
    :param n_filters: Features for each column of each frame.
    :param frame_channels: Channels in one frame.
    """

    def __init__(
        self, observation_space: spaces.Box, features_dim: int = 128, n_filters: int = 12, frame_channels: int = 3
    ) -> None:
        super().__init__(observation_space, features_dim)
        if not is_image_space(observation_space) or observation_space.shape[0] % frame_channels:
            raise ValueError(
                f"ColumnCNN takes uint8 images with {frame_channels} channels a frame, channels first, but the "
                f"observations have shape {observation_space.shape}. SB3 takes an image's shortest axis for its "
                "channels: if these are stacked frames, stack fewer or use larger ones."
            )
        channels, height, width = observation_space.shape
        n_frames = channels // frame_channels
        self.stack_shape = n_frames, frame_channels, height, width
        self.columns = ColumnFilters(frame_channels * height, n_filters)
        n_inputs = n_frames * n_filters * width + (n_frames - 1) * height
        self.combine = nn.Sequential(nn.Linear(n_inputs, features_dim), nn.LayerNorm(features_dim), nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        stacks = observations.reshape(-1, *self.stack_shape)
        frames = stacks.flatten(0, 1)
        contrasts = (frames - frames.mean(dim=(2, 3), keepdim=True)).div_(CONTRAST)
        columns = self.columns(contrasts.flatten(1, 2)).relu().reshape(stacks.shape[0], -1)
        return self.combine(th.cat([columns, row_changes(stacks)], dim=1))


def row_changes(stacks: th.Tensor) -> th.Tensor:
    """How much each row changed from each frame to the next, in the first channel and on a logarithmic scale.

    Rows near the horizon change in a turn and hardly otherwise, so this tells the agent what it has been doing.

    :param stacks: ``(batch, frames, channels, height, width)``.
    :return: ``(batch, (frames - 1) * height)``.
    """
    return (stacks[:, 1:, 0] - stacks[:, :-1, 0]).abs_().mean(dim=3).log1p_().flatten(1)


class DuelingOutput(nn.Linear):
    """Q-values as one value plus each action's advantage (Wang et al. 2016), from one linear layer."""

    def __init__(self, n_features: int, n_actions: int) -> None:
        super().__init__(n_features, 1 + n_actions)
        with th.no_grad():  # actions differ by hundredths, which random outputs of the usual size would drown
            self.weight *= 0.1
            self.bias.zero_()

    def forward(self, features: th.Tensor) -> th.Tensor:
        outputs = super().forward(features)
        return policies.dueling(value=outputs[:, :1], advantages=outputs[:, 1:])


class ColumnPolicy(policies.MlpPolicy):
    """``DQNPolicy``, with the same arguments, that defaults to ``ColumnCNN`` and no further hidden layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs = {"features_extractor_class": ColumnCNN, "net_arch": [], "normalize_images": False, **kwargs}
        super().__init__(*args, **kwargs)


class SmallCnnPolicy(ColumnPolicy):
    """``ColumnCNN`` and a dueling output, with which every sample teaches the part that all actions share."""

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        plain: Any = network.q_net[-1]
        network.q_net[-1] = DuelingOutput(plain.in_features, plain.out_features).to(plain.weight.device)
        return network
