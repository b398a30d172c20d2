"""``VisualBanana-v0``."""

import io
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image

from sb3_banana import checks
from sb3_banana.envs.backends import VARIABLES
from sb3_banana.envs.banana import BananaEnv, ObservationSpec
from sb3_banana.envs.symmetry import MIRRORED_ACTIONS
from sb3_banana.sim.camera import PLAYER_FRAME_SIZE, photograph, shrink
from sb3_banana.sim.world import World

# SB3 assumes that an image's shortest axis holds its channels, and the usual stack of four frames has 12 channels.
MIN_FRAME_SIZE = 13


class VisualBananaEnv(BananaEnv):
    """``Banana-v0`` seen through the agent's camera: the same physics, rewards and seeds, and no rays or velocity.

    Observation: uint8 RGB of shape (``frame_size``, ``frame_size``, 3), with a view of 40 degrees.

    The options are those of ``BananaEnv``, where ``executable`` defaults to ``SB3_BANANA_VISUAL_EXECUTABLE``, and:

    :param frame_size: The camera's 84 x 84 pixels are averaged down to this many, on every back end alike.
    :param below_horizon: Fill the frame with the lower half of the view, where all bananas at rest are.
    :param jpeg_quality: Simulator only. Pass the 84 x 84 pixels through JPEG at this quality. The real player's frames
        come as JPEG already, with Unity's default quality of 75.
    """

    def __init__(
        self,
        render_mode: str | None = None,
        *,
        frame_size: int = PLAYER_FRAME_SIZE,
        below_horizon: bool = False,
        jpeg_quality: int | None = None,
        **options: Any,
    ) -> None:
        self.frame_size = checks.whole_number("frame_size", frame_size, MIN_FRAME_SIZE, PLAYER_FRAME_SIZE)
        self.below_horizon = checks.switch("below_horizon", below_horizon)
        self.jpeg_quality = None if jpeg_quality is None else checks.whole_number("jpeg_quality", jpeg_quality, 1, 100)
        super().__init__(render_mode, **options)

    def _observation_spec(self) -> ObservationSpec:
        size = self.frame_size
        return ObservationSpec(
            space=spaces.Box(0, 255, (size, size, 3), np.uint8),
            from_world=self._photograph,
            from_frame=self._crop_and_shrink,
            symmetry=(np.arange(size)[::-1].copy(), np.ones(size, np.float32), MIRRORED_ACTIONS),
            player_variable=VARIABLES["VisualBanana-v0"],
        )

    def _photograph(self, world: World) -> np.ndarray:
        frame = photograph(world)
        return self._crop_and_shrink(frame if self.jpeg_quality is None else through_jpeg(frame, self.jpeg_quality))

    def _crop_and_shrink(self, frame: np.ndarray) -> np.ndarray:
        if self.below_horizon:
            frame = frame[len(frame) // 2 :]
        return frame if frame.shape == self.observation_space.shape else shrink(frame, self.frame_size)


def through_jpeg(frame: np.ndarray, quality: int) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file))
