"""What the course's client returns. A *brain* is Unity's name for a group of agents with one policy; Banana has one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_banana.sim.scene import OBSERVATION_SIZE, Action
from sb3_banana.unity.player import FRAME_SHAPE


class BrainInfo:
    """The result of a reset or a step. Every list and array has a row for each agent, and Banana has one agent.

    :ivar vector_observations: float64 of shape (1, 37), or (1, 0) with the camera.
    :ivar visual_observations: Empty, or with the camera one float64 array from 0 to 1, of shape (1, 84, 84, 3).
    :ivar rewards: The reward of this step.
    :ivar local_done: Whether the episode is over.
    :ivar max_reached: Whether it is over because of the time limit, which in Banana is the only way.
    :ivar agents: The agent's id.
    """

    def __init__(
        self,
        visual_observation: list[np.ndarray],
        vector_observation: np.ndarray,
        text_observations: list[str],
        memory: Any = None,
        reward: Any = None,
        agents: Any = None,
        local_done: Any = None,
        vector_action: Any = None,
        text_action: Any = None,
        max_reached: Any = None,
    ) -> None:
        self.vector_observations, self.visual_observations = vector_observation, visual_observation
        self.agents, self.rewards, self.local_done, self.max_reached = agents, reward, local_done, max_reached
        self.previous_vector_actions = vector_action
        # Banana uses no text and no memory. It only hands back what `step` was given.
        self.text_observations, self.previous_text_actions, self.memories = text_observations, text_action, memory


AllBrainInfo = dict[str, BrainInfo]


class BrainParameters:
    """The sizes and types of the observations and actions of Banana, or with ``camera`` of VisualBanana."""

    def __init__(self, brain_name: str, camera: bool) -> None:
        height, width, _ = FRAME_SHAPE
        self.brain_name = brain_name
        self.vector_action_space_type = "discrete"
        self.vector_action_space_size = len(Action)
        self.vector_action_descriptions = [""] * len(Action)
        self.vector_observation_space_type = "continuous"
        self.vector_observation_space_size = 0 if camera else OBSERVATION_SIZE
        self.num_stacked_vector_observations = 1
        self.camera_resolutions = [{"height": height, "width": width, "blackAndWhite": False}] if camera else []
        self.number_visual_observations = len(self.camera_resolutions)

    def __str__(self) -> str:
        return "\n".join(f"{name}: {value}" for name, value in vars(self).items())


def brain_info(
    observation: np.ndarray,
    reward: float = 0.0,
    done: bool = False,
    time_limit: bool = False,
    agent_id: int = 0,
    action: Sequence[float] = (0.0,),
    memory: Sequence[float] = (),
    text: str = "",
) -> BrainInfo:
    """From one observation of ``Banana-v0`` or ``VisualBanana-v0``. All arrays are new, since agents store them."""
    is_frame = observation.ndim == len(FRAME_SHAPE)
    return BrainInfo(
        visual_observation=[observation[None] / 255.0] if is_frame else [],
        vector_observation=np.empty((1, 0)) if is_frame else observation[None].astype(np.float64),
        text_observations=[""],
        memory=np.array([memory]) if memory else np.empty((0, 0)),
        reward=[reward],
        agents=[agent_id],
        local_done=[done],
        vector_action=np.array([action]),
        text_action=[text],
        max_reached=[time_limit],
    )
