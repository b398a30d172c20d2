"""The interface of unityagents 0.4.0, the client of Udacity's Navigation project, over our simulator and API-4 client.

Where the original is not installed, the start-up hook makes ``import unityagents`` import this package.
"""

import logging

from sb3_banana.unityagents.brain import AllBrainInfo, BrainInfo, BrainParameters
from sb3_banana.unityagents.environment import UnityEnvironment
from sb3_banana.unityagents.exception import (
    UnityActionException,
    UnityEnvironmentException,
    UnityException,
    UnityTimeOutException,
)

# The original does this too, and course scripts that report their progress with logging.info rely on it.
logging.basicConfig(level=logging.INFO)

__all__ = [
    "AllBrainInfo",
    "BrainInfo",
    "BrainParameters",
    "UnityActionException",
    "UnityEnvironment",
    "UnityEnvironmentException",
    "UnityException",
    "UnityTimeOutException",
]
