"""Importing a course checkpoint: its file goes through ``state_dicts``, ``layers``, ``readings`` and ``folding``."""

from sb3_banana.agents.importing.checkpoints import import_checkpoint

__all__ = ["import_checkpoint"]
