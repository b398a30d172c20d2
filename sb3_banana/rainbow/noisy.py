"""Noisy layers with factorized Gaussian noise (Fortunato et al. 2018, section 3)."""

import torch as th
from torch import nn


def draw_noise(size: int, like: th.Tensor) -> th.Tensor:
    """f(x) = sign(x) sqrt(|x|) of unit Gaussians, on the device of ``like``."""
    gaussians = th.randn(size, dtype=like.dtype, device=like.device)
    return gaussians.abs().sqrt_().copysign_(gaussians)


class NoisyLinear(nn.Module):
    """A linear layer that learns a mean and a noise scale for each weight.

    The caller hands in the noise. Tying it to ``self.training`` would not do: SB3 explores in evaluation mode, and the
    target network never leaves that mode.

    :param sigma: The first noise scale, before its division by the root of ``in_features``.
    """

    def __init__(self, in_features: int, out_features: int, sigma: float) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        bound = in_features**-0.5
        self.weight = nn.Parameter(th.empty(out_features, in_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(th.empty(out_features).uniform_(-bound, bound))
        self.weight_sigma = nn.Parameter(th.full((out_features, in_features), sigma * bound))
        self.bias_sigma = nn.Parameter(th.full((out_features,), sigma * bound))

    def forward(self, inputs: th.Tensor, noise: tuple[th.Tensor, th.Tensor] | None = None) -> th.Tensor:
        """:param noise: One value for each input and one for each output. Without it, the layer uses its means."""
        if noise is None:
            return nn.functional.linear(inputs, self.weight, self.bias)
        noise_in, noise_out = noise
        weight = self.weight.addcmul(self.weight_sigma, th.outer(noise_out, noise_in))
        return nn.functional.linear(inputs, weight, self.bias.addcmul(self.bias_sigma, noise_out))

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"
