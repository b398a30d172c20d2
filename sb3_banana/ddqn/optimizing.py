"""Passes the learning rate and the weight decay on to a model's optimizer."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN

DECOUPLED = "decoupled_weight_decay"


def update_learning_rate(model: "DoubleDQN", optimizers: Any) -> None:
    """SB3's schedules follow the length of one call of ``learn``. ``learning_rate_halved_at`` needs no length."""
    rate = model.lr_schedule(model._current_progress_remaining)
    if model.learning_rate_halved_at is not None:
        rate /= 1 + model.lifetime_steps / model.learning_rate_halved_at
    model.logger.record("train/learning_rate", rate)
    for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
        for group in optimizer.param_groups:
            group["lr"] = rate


def apply_weight_decay(model: "DoubleDQN") -> None:
    """Let each gradient step shrink every weight by ``weight_decay`` times the learning rate, as ``AdamW`` does."""
    optimizer, rate = model.policy.optimizer, model.weight_decay
    has_its_own = bool(optimizer.defaults.get("weight_decay"))
    if rate and (has_its_own or DECOUPLED not in optimizer.defaults):
        raise ValueError(
            "The setting weight_decay needs an Adam that has no weight decay of its own. Set weight_decay=0 to keep "
            "the optimizer that policy_kwargs gives."
        )
    for group in optimizer.param_groups:
        if rate or (not has_its_own and group.get(DECOUPLED)):  # any other decay is the user's own
            group.update(weight_decay=rate, decoupled_weight_decay=True)
