"""The randomized Double DQN. Start with ``ddqn.py`` and ``targets.py``. Nothing here knows about bananas.

These words stand for helpers from other folders. With the class's default settings, only the first is at work.

- A *twin* is compiled code that does the same arithmetic as a method, but faster. The twins make up the *fused* path.
- A *review* looks at the replay buffer now and then. With ``scaling=True``, it measures the usual size of the inputs
  and of a reward, the *unit*. With ``planes=True``, it finds the codes on a board, each of which gets a plane of flags.
- A *race* chooses ``gamma="auto"`` and ``weight_decay="auto"``: a few copies of the networks learn with different
  values, and the best score wins.
- With ``novelty=True``, one more copy, the *scout*, is paid for finding new observations while rewards are rare.
- Those copies are the model's *siblings*. Together with it they are the *team*, whose members play in *turns*.
"""

import sys

from sb3_banana.ddqn import policies
from sb3_banana.ddqn.ddqn import DoubleDQN
from sb3_banana.spaces import observations

__all__ = ["DoubleDQN"]

# Saved models and run folders name classes by these paths, and both pickle and Zoo import what they name.
sys.modules.update({f"{__name__}.lean": policies, f"{__name__}.observations": observations})
