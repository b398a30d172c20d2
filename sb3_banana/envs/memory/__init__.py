"""``BananaMemory-v0``: what a player can piece together from its own observations, actions and rewards."""

from sb3_banana.envs.memory.wrapper import BananaMemory, make_memory_env

__all__ = ["BananaMemory", "make_memory_env"]
