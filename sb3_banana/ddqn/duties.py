"""Refuses a subclass whose own ``train`` or ``_loss`` would leave a setting without effect."""

import torch as th

PATIENCE = 8  # calls of train() that have changed the network, since one's own may skip a duty now and then
OWN_LOOP = (
    "exploration_decay and exploration_hold would have no effect with a collect_rollouts of your own. Let it call "
    "ours, or set exploration_decay=None for SB3's linear schedule, and exploration_hold=1."
)


class Duties:
    """:param undone: The methods that have yet to be called, each with the setting that needs it."""

    def __init__(self, undone: dict[str, str] | None = None) -> None:
        self.undone = undone or {}
        self.uses_our_loop = False
        self.trainings = 0
        self.weights: list[float] = []

    def done(self, method: str) -> None:
        self.undone.pop(method, None)

    def check(self, online: th.nn.Module, target: th.nn.Module) -> None:
        """Call this between updates."""
        if not self.undone:
            return
        earlier, self.weights = self.weights, [_checksum(online), _checksum(target)]
        if earlier and earlier[1] != self.weights[1]:  # it has been moved in another way
            self.done("_update_target")
        self.trainings += bool(earlier) and earlier[0] != self.weights[0]
        if self.undone and self.trainings >= PATIENCE:
            method, setting = next(iter(self.undone.items()))
            raise ValueError(
                f"{setting} would have no effect, because your train or _loss never calls self.{method}. Call it, or "
                f"change that setting. If your code does this job in its own way, override {method} to say so."
            )


def _checksum(network: th.nn.Module) -> float:
    return sum(parameter.detach().cpu().double().sum().item() for parameter in network.parameters())


def is_ours(owner: object, method: str) -> bool:
    return getattr(getattr(owner, method), "__module__", "").startswith("sb3_banana.")
