"""The interface of unityagents 0.4.0, the client of Udacity's Navigation project, over our simulator and API-4 client.

Where the original is not installed, the start-up hook makes ``import unityagents`` import this package.
"""

from sb3_banana.unityagents.brain import AllBrainInfo, BrainInfo, BrainParameters
from sb3_banana.unityagents.environment import UnityEnvironment
from sb3_banana.unityagents.exception import (
    UnityActionException,
    UnityEnvironmentException,
    UnityException,
    UnityTimeOutException,
)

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
