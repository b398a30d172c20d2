"""Turns observations of any space into rows of float32, as SB3's ``preprocess_obs`` and flattening extractors do."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space

from sb3_banana.jit import compiled

NOT_ONE_HOT = np.empty(0, np.int64)
# Numba has no half or extended precision, and taking an origin off a wide unsigned number would wrap around.
CONVERTED = dict.fromkeys("eg", "float32") | dict.fromkeys("ILQ", "int64")


class Field(NamedTuple):
    """A key of a Dict space or, with the key None, all of any other space."""

    key: str | None
    n_values: int  # in one observation, before it is encoded
    start: int  # its first column in a row
    choices: np.ndarray  # for each value that becomes a one-hot vector, the length of that
    divisor: np.float32


class Encoder:
    """For one Q-network, whose ``origin``, if it has one, is taken off each value before that is rounded.

    :param planes: Its ``PlanesExtractor``, if it has one. A row then ends with that one's flags.
    """

    def __init__(self, space: spaces.Space, network: Any, planes: Any) -> None:
        self.fields: list[Field] = []
        self.origin = getattr(network, "origin", th.empty(0, dtype=th.float64)).numpy()
        self.width, self.is_vector = 0, isinstance(space, spaces.Box) and len(space.shape) == 1 and not len(self.origin)
        self.planes: tuple[Any, ...] = ()
        part: Any
        for key, part in parts_of(space).items():
            is_one_hot = isinstance(part, spaces.Discrete | spaces.MultiDiscrete)
            choices = np.ravel(getattr(part, "nvec" if part.shape else "n")) if is_one_hot else NOT_ONE_HOT
            divisor = np.float32(255 if network.normalize_images and is_image_space(part) else 1)
            self.fields.append(Field(key, math.prod(part.shape), self.width, choices.astype(np.int64), divisor))
            self.width += get_flattened_obs_dim(part)
        if planes is not None:
            buffers = (tensor.numpy() for tensor in (planes.cells, planes.channels, planes.codes, planes.piece))
            self.planes = self.width, *buffers, *planes.view, planes.holds_whole_board
            self.width += planes.n_flags

    def end_of(self, key: str) -> int:
        """The column after the last of a field of plain numbers."""
        return next(field.start + field.n_values for field in self.fields if field.key == key)

    def arrays_of(self, observations: Any, count: int) -> Any:
        """The arrays behind a batch of tensors. None unless they are ``count`` plain observations of the space."""
        tensors = observations if isinstance(observations, dict) else {None: observations}
        for field in self.fields:
            tensor = tensors.get(field.key)
            if not isinstance(tensor, th.Tensor) or tensor.requires_grad or tensor.numel() != count * field.n_values:
                return None
        return {key: tensor.numpy() for key, tensor in tensors.items()}

    def rows_of(self, observations: Any, rows: np.ndarray) -> np.ndarray:
        """A batch of observations, encoded into ``rows`` unless it consists of such rows already."""
        if self.is_vector and observations.dtype == rows.dtype and observations.shape == rows.shape:
            return np.ascontiguousarray(observations)
        self.encode(observations, np.arange(len(rows)), rows)
        self.add_planes(rows)
        return rows

    def add_planes(self, rows: np.ndarray) -> None:
        if self.planes:
            _add_planes(rows, *self.planes)

    def encode(self, observations: Any, places: np.ndarray, rows: np.ndarray) -> None:
        """Fill ``rows`` from the observations at ``places``, which count through all the leading axes."""
        for key, n_values, start, choices, divisor in self.fields:
            values = observations[key] if isinstance(observations, dict) else observations
            values = values.reshape(-1, n_values)
            if values.dtype.char in CONVERTED:
                values = values[places].astype(CONVERTED[values.dtype.char])
                _encode(values, np.arange(len(places)), rows, start, choices, divisor, self.origin)
            else:
                _encode(values, places, rows, start, choices, divisor, self.origin)


def parts_of(space: spaces.Space) -> dict[Any, spaces.Space]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}


@compiled
def _encode(values: Any, places: Any, rows: Any, start: int, choices: Any, divisor: np.float32, origin: Any) -> None:
    offsets = origin[start : start + values.shape[1]].astype(values.dtype)
    for i, place in enumerate(places):
        if place >= len(values):  # compiled code checks no index by itself
            raise ValueError("The environment's observations do not have the shape of its observation_space.")
        # This is overwritten below. In so short a loop, the processor waits for many rows of a large buffer at once.
        rows[i, start] = values[place, 0] + values[place, values.shape[1] // 2] + values[place, -1]
    for i, place in enumerate(places):
        source, row = values[place], rows[i, start:]
        if len(choices) == 0:
            for j in range(len(source)):
                row[j] = source[j]
            for j in range(len(offsets)):
                row[j] = source[j] - offsets[j]
            for j in range(len(source) if divisor != 1 else 0):
                row[j] /= divisor
        for j, count in enumerate(choices):
            if not 0 <= source[j] < count:
                raise ValueError("The environment gave a discrete observation outside its observation_space.")
            row[:count] = 0
            row[int(source[j])] = 1
            row = row[count:]


@compiled
def _add_planes(
    rows: Any, start: int, cells: Any, channels: Any, codes: Any, pieces: Any, high: int, wide: int, holds_board: bool
) -> None:
    """The twin of ``PlanesExtractor.forward``, whose view is ``high`` by ``wide`` cells. Flags begin at ``start``."""
    (n_channels, height, width), piece = cells.shape, pieces[0]
    if channels.min() < 0 or channels.max() >= n_channels or piece >= len(codes):
        raise IndexError("The planes of the features extractor do not fit its board.")
    columns, area, places = cells.ravel(), height * width, np.argwhere(cells >= 0)
    for row in rows:
        flags, top, left = row[start:], -(high // 2), -(wide // 2)
        flags.fill(0)
        for cell in range(area if piece >= 0 else 0):
            if row[columns[channels[piece] * area + cell]] == codes[piece]:
                top, left = top + cell // width, left + cell % width
                break
        for index in range(len(columns)):
            value = row[np.uint32(columns[index])]  # unsigned, so that Numba does not look for a negative index
            if value == 0:  # no code is 0
                continue
            channel, y, x = places[index, 0], places[index, 1], places[index, 2]
            for plane in range(len(codes)):
                if value != codes[plane] or channel != channels[plane] or plane == piece:
                    continue
                if piece >= 0:
                    flags[(plane * high + min(max(y - top, 0), high - 1)) * wide + min(max(x - left, 0), wide - 1)] = 1
                elif holds_board:
                    flags[(plane * height + y) * width + x] = 1
        for y in range(high if piece >= 0 else 0):
            for x in range(wide):
                flags[(piece * high + y) * wide + x] = not (0 <= top + y < height and 0 <= left + x < width)
