"""The randomized Double DQN. Nothing in this package knows about bananas."""

import sys

from sb3_banana.ddqn import policies
from sb3_banana.ddqn.ddqn import DoubleDQN
from sb3_banana.spaces import observations

__all__ = ["DoubleDQN"]

# Saved models and run folders name classes by these paths, and both pickle and Zoo import what they name.
sys.modules.update({f"{__name__}.lean": policies, f"{__name__}.observations": observations})
