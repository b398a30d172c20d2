"""Matrix products and convolutions that skip the zeros among their inputs, such as one-hot values and boards.

Each input that is not zero adds its share to ``LANES`` units or filters at a time. For that, its weights have to lie
side by side, so they are transposed from torch's order into ``taps``.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from sb3_banana.jit import compiled

NARROWEST = 100  # inputs of a linear layer; BLAS is faster for fewer
FULLEST = 0.25  # and for a larger share that is not zero
LANES, TILE, WORD = 16, 8, 64  # how many numbers are added, transposed and compared with zero at once
FORWARD, BACKWARD = np.False_, np.True_  # with Python's own, Numba would compile a function once for each
_intrinsic: Any = intrinsic
_trailing_zeros: Any = trailing_zeros


@compiled
def is_sparse(inputs: np.ndarray) -> bool:
    """Judged by the first row, which is enough to choose the faster way."""
    return inputs.shape[1] >= NARROWEST and np.count_nonzero(inputs[0]) <= FULLEST * inputs.shape[1]


@compiled
def multiply(weight: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, backward: np.bool_) -> None:
    """``outputs = inputs @ weight.T``, or ``backward``, ``weight = outputs.T @ inputs``.

    It takes a few columns at a time, so that their weights stay in the processor's fastest cache.
    """
    taps, sums = _aligned_zeros(WORD, len(weight)), _aligned_zeros(len(outputs), len(weight))
    width, n_lanes, of_rows = inputs.shape[1], sums.shape[1], np.empty(len(outputs), np.int64)
    if backward:
        copy_columns(outputs, 0, sums, 0)
    for start in range(0, width, WORD):
        for row in range(len(outputs)):
            of_rows[row] = _nonzero_flags(inputs, row * width + start, width - start)
        if not of_rows.any():  # such as a board's spare planes
            for unit in range(len(weight) if backward else 0):
                weight[unit, start : start + WORD].fill(0)
            continue
        if backward:
            taps.fill(0)
        else:
            _transpose(weight[:, start:], taps)
        for row in range(len(outputs) - 1, -1, -1):
            flags = of_rows[row]
            while flags:
                tap, flags = _trailing_zeros(flags), flags & (flags - 1)
                value = inputs[row, start + tap]
                for lane in range(0, n_lanes, LANES):
                    _add(taps, tap * n_lanes + lane, sums, row * n_lanes + lane, value, backward)
        if backward:
            _transpose(taps, weight[:, start:])
    if not backward:
        copy_columns(sums, 0, outputs, 0)


@compiled
def convolve(layer: Any, weight: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, backward: np.bool_) -> None:
    """Fill ``outputs``, without any bias. ``backward`` goes from the layer's output board to its input board."""
    reach, cells, taps = _prepare(layer, weight, backward)
    _transpose(weight, taps)
    for row in range(len(inputs)):
        cells.fill(0)
        _spread(inputs[row], reach, taps, cells, FORWARD)
        _transpose(cells, outputs[row].reshape(len(weight), -1))


@compiled
def write_kernel_gradient(layer: Any, slope: np.ndarray, inputs: np.ndarray, at_weight: np.ndarray) -> None:
    reach, cells, taps = _prepare(layer, at_weight, FORWARD)
    for row in range(len(slope) - 1, -1, -1):
        _transpose(slope[row].reshape(len(at_weight), -1), cells)
        _spread(inputs[row], reach, taps, cells, BACKWARD)
    _transpose(taps, at_weight)


@compiled
def _prepare(layer: Any, weight: np.ndarray, backward: np.bool_) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where in ``cells`` each cell of the input adds, and zeros for ``cells`` and for the transposed weights.

    What falls off the board goes to a spare last cell.
    """
    height, width, to_height, to_width = layer.boards
    if backward:
        height, width, to_height, to_width = to_height, to_width, height, width
    kernel_height, kernel_width, above, left = layer.kernel
    n_cells, sign = to_height * to_width, -1 if backward else 1
    cells, taps = _aligned_zeros(n_cells + 1, len(weight)), _aligned_zeros(weight.shape[1], len(weight))
    n_lanes = cells.shape[1]
    reach = np.empty((height, width, kernel_height, kernel_width, n_lanes // LANES), np.int64)
    for y, x, down, across, group in np.ndindex(reach.shape):
        to_y, to_x = y + sign * (above - down), x + sign * (left - across)
        cell = to_y * to_width + to_x if 0 <= to_y < to_height and 0 <= to_x < to_width else n_cells
        reach[y, x, down, across, group] = cell * n_lanes + group * LANES
    return reach.reshape(height * width, -1), cells, taps


@compiled
def _spread(inputs: np.ndarray, reach: np.ndarray, taps: np.ndarray, cells: np.ndarray, backward: np.bool_) -> None:
    """Add each input times its ``taps`` to the ``cells`` that it reaches, or the other way round."""
    n_cells, n_adds = reach.shape
    for start in range(0, len(inputs), WORD):
        flags = _nonzero_flags(inputs, start, len(inputs) - start)
        while flags:
            column, flags = start + _trailing_zeros(flags), flags & (flags - 1)
            plane = np.int64(np.uint32(column) // np.uint32(n_cells))
            cell, value = column - plane * n_cells, inputs[column]
            for i in range(n_adds):
                _add(taps, (plane * n_adds + i) * LANES, cells, reach[cell, i], value, backward)


@compiled
def _add(taps: np.ndarray, tap: int, sums: np.ndarray, place: int, factor: np.float32, backward: np.bool_) -> None:
    if backward:
        _add_scaled(taps, tap, sums, place, factor)
    else:
        _add_scaled(sums, place, taps, tap, factor)


@compiled
def _nonzero_flags(values: np.ndarray, start: int, count: int) -> int:
    """A bit for each of ``count`` values, up to a ``WORD``. A branch for each would take longer than all the sums."""
    if start + WORD <= values.size:
        return _flags(values, start) & (-1 if count >= WORD else (1 << count) - 1)
    flags = 0
    for i in range(count):
        flags |= int(values.flat[start + i] != 0) << i
    return flags


@compiled
def copy_columns(source: np.ndarray, start: int, target: np.ndarray, at: int) -> np.ndarray:
    """As many as both have."""
    for row in range(len(target)):
        read, written = source[row, start:], target[row, at:]
        for i in range(min(len(read), len(written))):
            written[i] = read[i]
    return target


@compiled
def _transpose(source: np.ndarray, target: np.ndarray) -> None:
    """``target = source.T``, as far as both reach."""
    n_rows, n_columns = min(len(source), target.shape[1]), min(source.shape[1], len(target))
    is_tiled = min(n_rows, n_columns) >= TILE
    for column in range(0, n_columns if is_tiled else 0, TILE):
        for row in range(0, n_rows, TILE):  # the last tiles overlap their neighbours
            _transpose_tile(source, target, min(row, n_rows - TILE), min(column, n_columns - TILE))
    for column in range(0 if is_tiled else n_columns):
        for row in range(n_rows):
            target[column, row] = source[row, column]


@compiled
def _aligned_zeros(n_rows: int, n_units: int) -> np.ndarray:
    """With whole vectors in each row. One that lies across two cache lines takes much longer to add."""
    n_lanes = -(-n_units // LANES) * LANES
    memory = np.zeros(n_rows * n_lanes + LANES, np.float32)
    return memory[-np.int64(memory.ctypes.data // 4) % LANES :][: n_rows * n_lanes].reshape(n_rows, n_lanes)


# The rest is written in LLVM's own terms, because it finds no good vector instructions for the same loops in Python.


def _vector(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: int) -> Any:
    """A pointer to ``array.flat[index : index + length]``."""
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(first, ir.VectorType(ir.FloatType(), length).as_pointer())


@_intrinsic
def _flags(_: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        word = builder.load(_vector(context, builder, array, values[0], values[1], WORD), align=4)
        return builder.bitcast(builder.fcmp_unordered("!=", word, word.type(None)), ir.IntType(WORD))

    return types.int64(array, types.intp), generate


@_intrinsic
def _add_scaled(_: Any, target: Any, at: Any, source: Any, start: Any, factor: Any) -> Any:
    """``target.flat[at : at + LANES] += factor * source.flat[start : start + LANES]``."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        to, added = (_vector(context, builder, target, values[i], values[i + 1], LANES) for i in (0, 2))
        factors = added = builder.load(added, align=4)
        for lane in range(LANES):
            factors = builder.insert_element(factors, values[4], ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(to, align=4), builder.fmul(factors, added)), to, align=4)

    return types.void(target, types.intp, source, types.intp, types.float32), generate


@_intrinsic
def _transpose_tile(_: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Interleaving the upper rows of a tile with the lower ones, three times over, transposes it."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        def rows(kind: Any, array: Any, top: Any, left: Any) -> list[Any]:
            stride = builder.extract_value(context.make_array(kind)(context, builder, array).strides, 0)
            width = builder.sdiv(stride, stride.type(4))
            starts = (builder.add(builder.mul(builder.add(top, top.type(i)), width), left) for i in range(TILE))
            return [_vector(context, builder, kind, array, start, TILE) for start in starts]

        tile = [builder.load(pointer, align=4) for pointer in rows(source, values[0], values[2], values[3])]
        orders = [ir.VectorType(ir.IntType(32), 8)([half + i for i in (0, 8, 1, 9, 2, 10, 3, 11)]) for half in (0, 4)]
        for _ in range(3):
            tile = [builder.shuffle_vector(tile[i], tile[i + 4], order) for i in range(4) for order in orders]
        for vector, pointer in zip(tile, rows(target, values[1], values[3], values[2]), strict=True):
            builder.store(vector, pointer, align=4)

    return types.void(source, target, types.intp, types.intp), generate
