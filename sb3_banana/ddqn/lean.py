"""The zips of the first release name their policy by this path, so it is part of the file format."""

from sb3_banana.ddqn.policies import MlpPolicy

__all__ = ["MlpPolicy"]
