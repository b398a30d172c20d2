"""The setting ``weight_decay``, which keeps a network from learning the luck of its transitions by heart."""

from typing import ClassVar, Literal

import torch as th

from sb3_banana.owners import Owner

Decay = float | Literal["adaptive"]
DECOUPLED = "decoupled_weight_decay"
FIRST, LOWEST, HIGHEST = 0.01, 0.001, 1.0
# Beyond this many stored transitions, the highest rate falls in proportion. More data is harder to learn by heart, and
# a decay that spoils the policy makes new transitions surprising, which would raise it further.
FEW_TRANSITIONS = 100_000
# What one review multiplies or divides the rate by. It falls slowly, since a decay that works hides the need for it.
RISE, FALL = 1.15, 1.05
# The rate rises while the error on new transitions is this many times that on old ones, and also larger by this share
# of a typical reward. Without the second test, the small surprises of a task that has no noise would count too.
MEMORIZING, NEGLIGIBLE = 1.15, 0.02


class WeightDecay(Owner):
    """Each gradient step shrinks every weight by ``rate`` times the learning rate, as ``AdamW`` does."""

    SAVED_AS: ClassVar = {"rate": "_decay_rate"}

    def __init__(self) -> None:
        self.rate = 0.0

    def follow(self, setting: Decay, optimizer: th.optim.Optimizer) -> None:
        is_ours = optimizer.param_groups[0].get(DECOUPLED) != optimizer.defaults.get(DECOUPLED)
        if not (setting or self.rate or (is_ours and not optimizer.defaults.get("weight_decay"))):
            return  # any decay that the optimizer has is the user's own
        if DECOUPLED not in optimizer.defaults or optimizer.defaults["weight_decay"]:
            raise ValueError(
                f"weight_decay={setting!r} needs an Adam that has no weight decay of its own. Set weight_decay=0 to "
                "keep the optimizer that policy_kwargs gives."
            )
        self.rate = (self.rate or FIRST) if setting == "adaptive" else setting
        for group in optimizer.param_groups:
            group.update(weight_decay=self.rate, decoupled_weight_decay=True)

    def adapt(self, new_error: float, old_error: float, n_stored: int, optimizer: th.optim.Optimizer) -> None:
        """A network that does much worse on transitions that it has not trained on yet is memorizing the others."""
        change = RISE if new_error > max(MEMORIZING * old_error, old_error + NEGLIGIBLE) else 1 / FALL
        self.rate = min(max(self.rate * change, LOWEST), HIGHEST * FEW_TRANSITIONS / max(n_stored, FEW_TRANSITIONS))
        self.follow("adaptive", optimizer)
