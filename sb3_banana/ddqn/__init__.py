"""The randomized Double DQN. Nothing in this package knows about bananas."""

from sb3_banana.ddqn.ddqn import DoubleDQN

__all__ = ["DoubleDQN"]
