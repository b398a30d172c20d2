"""Acting and learning on the fast path. ``DoubleDQN`` hands over to this as it does to its own fused learner."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch as th
from threadpoolctl import threadpool_limits

from sb3_banana.ddqn.fused.allow_list import has_hooks, hook_tables
from sb3_banana.ddqn.targets import Loss, assign_roles, toss_coin
from sb3_banana.rainbow.fused import kernels
from sb3_banana.rainbow.fused.allow_list import TWINNED_METHODS, adam_extras
from sb3_banana.rainbow.fused.network import ArrayNetwork


class FusedRainbowLearner:
    """Works in the memory of the model's weights and Adam state, so torch can take over between any two steps."""

    def __init__(self, model: Any) -> None:
        self.model, self.buffer = model, model.replay_buffer
        self.head, self.optimizer = model.policy.head, model.policy.optimizer
        self.online = ArrayNetwork(model.q_net, self.head)
        self.target = ArrayNetwork(model.q_net_target, self.head)
        self.adam_states = [self._adam_state(parameter) for parameter in model.q_net.parameters()]
        self.tensors, self.hooks = list(model.policy.parameters()), hook_tables(model)
        self.children = [module._modules for module in model.policy.modules() if module._modules]
        self.fingerprint = self._fingerprint()

    def _adam_state(self, parameter: th.Tensor) -> list[np.ndarray]:
        state = self.optimizer.state[parameter]
        if not state:  # as Adam does on its first step
            state.update(step=th.tensor(0.0), exp_avg=th.zeros_like(parameter), exp_avg_sq=th.zeros_like(parameter))
        return [state[name].numpy().reshape(-1) for name in ("exp_avg", "exp_avg_sq", "step")]

    def is_stale(self) -> bool:
        """Whether a part has been swapped: ``set_parameters`` replaces Adam's state, and a callback anything."""
        return any(self.hooks) or self._fingerprint() != self.fingerprint

    def _fingerprint(self) -> list[Any]:
        model, optimizer = self.model, self.optimizer
        return [
            (model.fused, model.detach_target, model.policy.optimizer, model.replay_buffer, model.q_net, model.env),
            (len(optimizer.param_groups), adam_extras(optimizer), *map(vars(model).get, TWINNED_METHODS)),
            [tuple(children.values()) for children in self.children],
            [(tensor.data_ptr(), tensor.requires_grad, has_hooks(tensor)) for tensor in self.tensors],
            [tuple(map(id, state.values())) for state in optimizer.state.values()],
        ]

    def limited_threads(self) -> AbstractContextManager:
        return threadpool_limits(1, user_api="blas")

    def greedy_actions(self, observations: np.ndarray) -> np.ndarray:
        return self.online.best_actions(self.online.forward(observations))

    def train(self, gradient_steps: int, batch_size: int) -> list[float]:
        """The twin of ``DoubleDQN.train`` with ``Rainbow._loss``. Returns the losses."""
        model = self.model
        model._update_learning_rate(self.optimizer)
        losses = []
        for _ in range(gradient_steps):
            replay_data = model._sample(batch_size)
            heads = model.target_rule == "randomized" and toss_coin()
            selector, evaluator = assign_roles(model.target_rule, heads, self.online, self.target)
            loss, errors = self.differentiate(replay_data, selector, evaluator, model.loss)
            losses.append(model._finite(loss))
            if model.prioritized:
                model._update_priorities(replay_data.indices, errors)
            self.optimize(model.max_grad_norm)
            if model.target_update_interval is None:
                self.update_target(model.tau)
        return losses

    def differentiate(
        self, replay_data: Any, selector: ArrayNetwork, evaluator: ArrayNetwork, loss: Loss
    ) -> tuple[float, np.ndarray]:
        """The batch's loss and each transition's error. The loss's gradient is left in the online network."""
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
        self.online.backward(at_outputs)
        return float(losses.sum()) / len(batch), errors

    def optimize(self, max_grad_norm: float | None) -> None:
        gradients = self.online.flat_gradients
        if max_grad_norm is not None:
            norm = sum(float(np.vdot(gradient, gradient)) for gradient in gradients) ** 0.5
            gradients = [gradient * min(max_grad_norm / (norm + 1e-6), 1.0) for gradient in gradients]
        group = self.optimizer.param_groups[0]
        adam = float(group["lr"]), (float(group["betas"][0]), float(group["betas"][1])), float(group["eps"])
        for weights, gradient, state in zip(self.online.flat_parameters, gradients, self.adam_states, strict=True):
            kernels.adam_step(weights, gradient, *state, *adam)  # type: ignore[call-arg]

    def update_target(self, tau: float) -> None:
        for target, online in zip(self.target.flat_parameters, self.online.flat_parameters, strict=True):
            kernels.move_toward(target, online, tau)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
