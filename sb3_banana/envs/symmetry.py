"""The task's left-right symmetry, in the form that ``DoubleDQN(mirror=True)`` asks an environment for."""

import numpy as np

from sb3_banana.sim import scene
from sb3_banana.sim.scene import Action

MIRRORED_ACTIONS = np.array([Action.FORWARD, Action.BACKWARD, Action.RIGHT, Action.LEFT], dtype=np.int64)


# (order, signs, actions): in the mirror, a vector reads vector[order] * signs, and action a is actions[a].
# For an image, order and signs run over its columns.
Symmetry = tuple[np.ndarray, np.ndarray, np.ndarray]


def ray_symmetry() -> Symmetry:
    """Each ray swaps with the one opposite, and the sideways velocity changes sign."""
    opposite = np.array([scene.RAY_BEARINGS.index(-bearing) for bearing in scene.RAY_BEARINGS])
    rays = opposite[:, None] * scene.RAY_SLOTS + np.arange(scene.RAY_SLOTS)
    signs = np.ones(scene.OBSERVATION_SIZE, np.float32)
    signs[scene.RIGHT_SPEED_INDEX] = -1.0
    return np.append(rays, [scene.RIGHT_SPEED_INDEX, scene.FORWARD_SPEED_INDEX]), signs, MIRRORED_ACTIONS
