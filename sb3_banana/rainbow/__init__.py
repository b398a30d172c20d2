"""Rainbow: DoubleDQN with a switch for each extension. Nothing in this package knows about bananas."""

from sb3_banana.rainbow.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_banana.rainbow.rainbow import Rainbow

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy", "Rainbow"]
