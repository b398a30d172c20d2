"""The setting ``planes``: a board is read as a plane of flags for each of its codes, seen from the piece that moves.

A wall is not "twice an apple", so codes make poor numbers. And once the board is centred on the agent, one weight
serves "a wall to my left" in every cell, as in a convolution, at a fraction of its cost.
"""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

NARROWEST, WIDEST = 3, 35  # cells on a side of a board
MOST_PLANES, MOST_FLAGS = 16, 2048
UNUSED = 1e30  # the code of a plane that has none yet
NO_PIECE = -1
# The view gathers what is far away on its rim. So the board's own values stay among the inputs, but at this share of
# their size. At full size a network would rather learn single boards by heart.
FAINT = 0.25


def find_board(space: spaces.Space) -> tuple[spaces.Space, np.ndarray] | None:
    """The largest board, and where its cells are among the flattened values, as ``(channels, height, width)``."""
    boards, start = [], 0
    for part in space.values() if isinstance(space, spaces.Dict) else [space]:
        size = get_flattened_obs_dim(part)
        if isinstance(part, spaces.Box | spaces.MultiBinary) and len(part.shape) in (2, 3):
            cells = np.arange(start, start + size).reshape((1, *part.shape)[-3:])
            first, middle, last = cells.shape
            has_channels_last = len(part.shape) == 3 and (first == middle or (middle != last and last < first))
            cells = cells.transpose(2, 0, 1) if has_channels_last else cells
            if max(cells.shape[1:]) > WIDEST and is_image_space(part):  # a picture, which needs a CNN
                return None
            if NARROWEST <= min(cells.shape[1:]) <= max(cells.shape[1:]) <= WIDEST:
                boards.append((part, cells))
        start += size
    return max(boards, key=lambda board: board[1].size, default=None)


def _most_codes(part: Any, n_channels: int) -> tuple[int, bool]:
    """How many codes other than 0 a board's space may hold, and whether they all lie within a span of 1."""
    low, high = (0.0, 1.0) if isinstance(part, spaces.MultiBinary) else (float(part.low.min()), float(part.high.max()))
    span = max(high, 0) - min(low, 0)
    spare = 0 if part.dtype.kind != "f" else 7 if n_channels == 1 else 3  # codes may be fractions, as in board / 5
    return int(min(n_channels * span + spare, max(MOST_PLANES, n_channels))), span <= 1


class PlanesExtractor(BaseFeaturesExtractor):
    """Gives the flattened observation, followed by the planes of its board. ``fit`` finds the codes in play."""

    cells: th.Tensor
    channels: th.Tensor  # of the board, one for each plane
    codes: th.Tensor  # the value in that channel which sets the plane's flag
    piece: th.Tensor  # the plane on whose one flag the view is centred
    gain: th.Tensor  # for each feature: the share of its usual size that ``scaling`` is to give it

    def __init__(self, observation_space: spaces.Space) -> None:
        board = find_board(observation_space)
        assert board is not None
        part, cells = board
        n_planes, is_narrow = _most_codes(part, len(cells))
        view = tuple(min(2 * side - 1, 7 if side < 10 else 9) for side in cells.shape[1:])
        # With no piece to centre on, planes would only repeat a board of flags.
        whole = 0 if is_narrow or n_planes * cells[0].size > MOST_FLAGS else cells[0].size
        n_values, n_flags = get_flattened_obs_dim(observation_space), n_planes * max(math.prod(view), whole)
        super().__init__(observation_space, n_values + n_flags)
        self.view, self.n_flags, self.holds_whole_board = view, n_flags, bool(whole)
        self.own_gain = 0 if whole and is_image_space(part) else 1  # a count has a size, but a colour has none
        self.keys = list(observation_space) if isinstance(observation_space, spaces.Dict) else None
        self.register_buffer("cells", th.tensor(cells.copy()), persistent=False)
        self.register_buffer("channels", th.zeros(n_planes, dtype=th.long))
        self.register_buffer("codes", th.full((n_planes,), UNUSED))
        self.register_buffer("piece", th.tensor([NO_PIECE]))
        self.register_buffer("gain", th.ones(self.features_dim))

    def flat(self, observations: Any) -> th.Tensor:
        parts = [observations] if self.keys is None else [observations[key] for key in self.keys]
        return th.cat([part.flatten(1) for part in parts], dim=1)

    def planes(self, values: th.Tensor) -> th.Tensor:
        """``(batch, planes, height, width)``."""
        return (values[:, self.cells[self.channels]] == self.codes[:, None, None]).float()

    def forward(self, observations: Any) -> th.Tensor:
        values = self.flat(observations)
        planes = self.planes(values)
        if (piece := int(self.piece)) != NO_PIECE:
            planes = centred(planes, piece, self.view)
        flags = planes.flatten(1) if piece != NO_PIECE or self.holds_whole_board else values[:, :0]
        return th.cat([values, th.nn.functional.pad(flags, (0, self.n_flags - flags.shape[1]))], dim=1)

    def fit(self, values: th.Tensor, next_values: th.Tensor, actions: th.Tensor) -> None:
        """Give new codes the planes that are left, and choose the piece from the first batch of transitions."""
        is_first = bool((self.codes == UNUSED).all())
        both = th.cat([values, next_values])[:, self.cells].transpose(0, 1)
        seen = [th.unique(of_channel[of_channel != 0]) for of_channel in both]
        is_coded = th.zeros(len(seen), dtype=th.bool)
        for channel in sorted(range(len(seen)), key=lambda channel: len(seen[channel])):
            new = seen[channel][~th.isin(seen[channel], self.codes[self.channels == channel])]
            free = (self.codes == UNUSED).nonzero().ravel()[: len(new)]
            if len(free) == len(new):  # or else the channel holds numbers, not codes
                self.channels[free], self.codes[free], is_coded[channel] = channel, new, True
        if is_first:
            self.piece[0] = moving_piece(self.planes(values), self.planes(next_values), actions)
            self.gain[self.cells[is_coded]] = self.own_gain if int(self.piece) == NO_PIECE else FAINT
        self.gain[self.cells[~is_coded]] = 1


def centred(planes: th.Tensor, piece: int, view: tuple[int, ...]) -> th.Tensor:
    """The planes as seen from the flag in plane ``piece``. That plane then shows what lies outside the board.

    Whatever is beyond the view appears on its rim, in the right direction.
    """
    place, width = planes[:, piece].flatten(1).argmax(dim=1, keepdim=True), planes.shape[3]
    moves, inside = [], []
    for own, side, size in zip((place // width, place % width), planes.shape[2:], view, strict=True):
        on_board, in_view = th.arange(side, device=own.device), th.arange(size, device=own.device)
        moves.append(((on_board - own + size // 2).clamp(0, size - 1)[:, None] == in_view[:, None]).float())
        inside.append((in_view + own - size // 2 >= 0) & (in_view + own - size // 2 < side))
    seen = (moves[0][:, None] @ planes @ moves[1].transpose(1, 2)[:, None]).clamp(max=1)
    outside = 1 - inside[0].float()[:, None, :, None] * inside[1].float()[:, None, None, :]
    return th.cat([seen[:, :piece], outside, seen[:, piece + 1 :]], dim=1)


def moving_piece(planes: th.Tensor, next_planes: th.Tensor, actions: th.Tensor) -> int:
    """Of the planes that have one flag, the one that the actions steer most, or else the one that moves most often."""
    is_used, scores = planes.sum(dim=(0, 2, 3)) > 0, {NO_PIECE: 0.1}
    for plane in range(planes.shape[1] if is_used.sum() > 1 else 0):  # a lone piece has nothing to be seen from it
        before, after = planes[:, plane].flatten(1), next_planes[:, plane].flatten(1)
        if (before.sum(dim=1) == 1).float().mean() > 0.95:
            start, end, width = before.argmax(dim=1), after.argmax(dim=1), planes.shape[3]
            steps = th.stack([end // width - start // width, end % width - start % width], dim=1).sign().float()
            groups = [steps[actions.ravel() == action] - steps.mean(dim=0) for action in actions.unique()]
            steered = sum(len(group) * group.mean(dim=0).square().sum().item() for group in groups) / len(steps)
            scores[plane] = (start != end).float().mean().item() + 10 * steered
    return max(scores, key=scores.__getitem__)
