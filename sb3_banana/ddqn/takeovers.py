"""Says once which settings a subclass's own methods have taken over."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN

# The settings that each of our methods applies. One that a subclass calls through super() still applies them.
_LOSS = ("gamma", "loss", "target_rule", "detach_target", "prioritized")
APPLIED_BY = {
    "train": (*_LOSS, "learning_rate", "gap_penalty", "mirror", "max_grad_norm", "tau"),
    "_sample": ("mirror", "prioritized"),
    "_penalize_gaps": ("gap_penalty",),
    "_loss": _LOSS,
    "_optimize": ("max_grad_norm",),
    "_update_target": ("tau",),
    "collect_rollouts": ("exploration_decay", "exploration_hold", "cut_returns"),
    "_sample_action": ("exploration_hold", "cut_returns"),
    "predict": ("exploration_hold", "cut_returns"),
}
# A race runs the model's methods on several networks in turn. A user's own version of these may keep state for one.
NEED_ONE_NETWORK = {"train", "_optimize", "_update_target", "collect_rollouts", "_sample_action", "predict"}


class Takeovers:
    def __init__(self) -> None:
        self.rule_out_siblings = False
        self.said: set[str] = set()

    def announce(self, model: "DoubleDQN") -> None:
        own = [method for method in APPLIED_BY if _is_overridden(model, method)]
        self.rule_out_siblings = not NEED_ONE_NETWORK.isdisjoint(own)
        for method in own:
            if settings := [name for name in APPLIED_BY[method] if _is_in_use(model, name)]:
                names = ", ".join(settings)
                self._say(f"These settings take effect only if your {method} uses them, or calls ours: {names}.")
        if self.rule_out_siblings and (model._team.raced or model.novelty):
            methods = " and ".join(sorted(NEED_ONE_NETWORK.intersection(own)))
            self._say(
                f"With your own {methods}, only one network learns. So there is no race to choose settings, and no "
                "scout to look for rewards: "
                f"gamma is {model.gamma:g} and weight_decay is {model.weight_decay:g}."
            )

    def _say(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            print(message, file=sys.stderr)


def _is_overridden(model: "DoubleDQN", method: str) -> bool:
    """Whether a subclass has written the method. Only our classes, and copies of them, define ``_rules``."""
    holder = next(each for each in (model, *type(model).__mro__) if method in vars(each))
    return "_rules" not in vars(holder)


def _is_in_use(model: "DoubleDQN", name: str) -> bool:
    if name in ("cut_returns", "exploration_hold"):
        return model.exploration_hold > 1 if name == "exploration_hold" else model.cut_returns and model.n_steps > 1
    return bool(getattr(model, name, None))
