"""Launching real Unity players and speaking to them. gRPC is loaded only by ``api4`` and ``mlagents``."""

from sb3_banana.unity.player import PlayerError

__all__ = ["PlayerError"]
