"""One gradient step on the fast path, and which policies may take it."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_banana.ddqn.targets import Loss
from sb3_banana.rainbow.fused import kernels
from sb3_banana.rainbow.fused.network import ArrayNetwork, Gradients
from sb3_banana.rainbow.policies import RainbowPolicy

MAX_PARAMETERS = 1_000_000  # beyond this, the arithmetic outweighs torch's overhead


def can_fuse(policy: Any) -> bool:
    """An allow-list: whatever the fast path does not know to compute exactly stays with torch."""
    if type(policy) is not RainbowPolicy or type(policy.optimizer) is not th.optim.Adam:
        return False
    space, groups, parameters = policy.observation_space, policy.optimizer.param_groups, list(policy.q_net.parameters())
    return (
        isinstance(space, spaces.Box)
        and not is_image_space(space)
        and policy.features_extractor_class is FlattenExtractor
        and policy.activation_fn is nn.ReLU
        and len(groups) == 1
        and list(map(id, groups[0]["params"])) == list(map(id, parameters))
        and not any(groups[0][option] for option in ("weight_decay", "amsgrad", "maximize"))
        and sum(parameter.numel() for parameter in parameters) <= MAX_PARAMETERS
        and all(p.is_cpu and p.dtype == th.float32 and p.is_contiguous() for p in policy.parameters())
        and all(p.requires_grad and not p._backward_hooks for p in parameters)
        and not any(m._forward_hooks or m._forward_pre_hooks or m._backward_hooks for m in policy.modules())
    )


class FusedLearner:
    """Works in the memory of the policy's weights and Adam state, so torch can take over between any two steps."""

    def __init__(self, policy: RainbowPolicy) -> None:
        self.head, self.optimizer = policy.head, policy.optimizer
        self.online = ArrayNetwork(policy.q_net, self.head)
        self.target = ArrayNetwork(policy.q_net_target, self.head)
        self.adam_states = [self._adam_state(parameter) for parameter in policy.q_net.parameters()]
        self._tensors = list(policy.parameters())
        self._made_for = self._identity(policy)

    def _adam_state(self, parameter: th.Tensor) -> list[np.ndarray]:
        state = self.optimizer.state[parameter]
        if not state:
            state.update(step=th.tensor(0.0), exp_avg=th.zeros_like(parameter), exp_avg_sq=th.zeros_like(parameter))
        return [state[name].numpy().reshape(-1) for name in ("exp_avg", "exp_avg_sq", "step")]

    def _identity(self, policy: Any) -> tuple[Any, ...]:
        states = policy.optimizer.state.values()
        return [id(state.get("step")) for state in states], [(t.data_ptr(), t.requires_grad) for t in self._tensors]

    def is_current(self, policy: Any) -> bool:
        """False once a callback has frozen a layer, or replaced tensors (``set_parameters`` replaces Adam's)."""
        return policy.optimizer is self.optimizer and self._identity(policy) == self._made_for

    def act(self, obs: np.ndarray) -> np.ndarray:
        return self.online.best_actions(self.online.forward(obs))

    def differentiate(
        self, replay_data: Any, selector: ArrayNetwork, evaluator: ArrayNetwork, loss: Loss
    ) -> tuple[float, np.ndarray, Gradients]:
        """The batch's loss, each transition's error, and the loss's gradient."""
        observations, actions, next_observations, dones, rewards, discounts = (
            part.numpy() if isinstance(part, th.Tensor) else part for part in replay_data[:6]
        )
        batch, actions = np.arange(len(actions)), actions.ravel()
        selected = selector.forward(next_observations)
        evaluated = selected if evaluator is selector else evaluator.forward(next_observations)
        next_outputs = evaluated[batch, selector.best_actions(selected)]
        outputs = self.online.forward(observations)
        taken = outputs[batch, actions]

        if self.online.atoms is None:
            errors = taken - (rewards + (1 - dones) * discounts * next_outputs)
            slopes = errors.clip(-1, 1) if loss == "huber" else 2 * errors
            losses = slopes * (errors - slopes / 2) if loss == "huber" else errors**2
        else:
            returns = rewards + (1 - dones) * discounts * self.online.atoms
            target = kernels.project(returns, np.exp(_log_softmax(next_outputs)), self.head.v_min, self.head.v_max)
            log_probabilities = _log_softmax(taken)
            log_target = np.log(np.maximum(target, kernels.NEGLIGIBLE))
            errors = losses = (target * (log_target - log_probabilities)).sum(axis=1, keepdims=True)
            slopes = np.exp(log_probabilities) - target

        if hasattr(replay_data, "weights"):
            weights = replay_data.weights.numpy()
            losses, slopes = weights * losses, weights * slopes
        at_outputs = np.zeros_like(outputs)
        at_outputs[batch, actions] = slopes / len(batch)
        return float(losses.sum()) / len(batch), errors, self.online.backward(at_outputs)

    def optimize(self, gradients: Gradients, max_grad_norm: float | None) -> None:
        if max_grad_norm is not None:
            norm = sum(float(np.vdot(gradient, gradient)) for gradient in gradients) ** 0.5
            gradients = [gradient * min(max_grad_norm / (norm + 1e-6), 1.0) for gradient in gradients]
        group = self.optimizer.param_groups[0]
        adam = float(group["lr"]), (float(group["betas"][0]), float(group["betas"][1])), float(group["eps"])
        for weights, gradient, state in zip(self.online.flat_parameters, gradients, self.adam_states, strict=True):
            kernels.adam_step(weights, gradient.ravel(), *state, *adam)  # type: ignore[call-arg]

    def update_target(self, tau: float) -> None:
        for target, online in zip(self.target.flat_parameters, self.online.flat_parameters, strict=True):
            kernels.move_toward(target, online, tau)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
