"""A support that follows the task: the range of C51's atoms grows whenever a return comes near one of its ends."""

import torch as th

SMALLEST = 1e-6  # how far a support reaches before any reward has been seen
MARGIN = 0.4  # how far a new end lies beyond the expected returns, as a share of their range
UNLIKELY = 3.0  # how much lower the logits of atoms beyond the old ends start out


def first_ends(v_min: float | None, v_max: float | None) -> tuple[float, float]:
    """The ends of a new network's support. One that is None is free to move."""
    low = min(-SMALLEST, 2 * (v_max or 0.0)) if v_min is None else v_min
    return low, max(SMALLEST, 2 * low) if v_max is None else v_max


def grown_ends(ends: tuple[float, float], lowest: float, highest: float) -> tuple[float, float]:
    """Ends that leave room around the expected returns, since single returns scatter around those."""
    margin = MARGIN * (highest - lowest)
    low = lowest - margin if lowest - margin / 2 < ends[0] else ends[0]
    return low, highest + margin if highest + margin / 2 > ends[1] else ends[1]


def move_atoms(atoms: th.Tensor, output_layers: list[th.nn.Module], low: float, high: float) -> None:
    """Spread the ``atoms`` from ``low`` to ``high``, and keep the distributions that the layers give nearly the same.

    Each atom's weights are interpolated between those of the two old atoms around its new place.
    """
    last, new = len(atoms) - 1, th.linspace(low, high, len(atoms), device=atoms.device)
    position = (new - atoms[0]) * (last / (atoms[-1] - atoms[0]))
    beyond = (position - position.clamp(0, last)).abs()
    shares = (1 - (position.clamp(0, last)[:, None] - th.arange(last + 1, device=atoms.device)).abs()).clamp(min=0)
    for layer in output_layers:
        for parameter in layer.parameters():
            parameter.copy_((shares @ parameter.view(-1, last + 1, parameter[0].numel())).view_as(parameter))
    # The last layer serves all actions: a dueling network would cancel a change that all its advantages share.
    bias = output_layers[-1].get_parameter("bias").view(-1, last + 1)
    bias -= UNLIKELY * (beyond - beyond.min() > 0)
    atoms.copy_(new)
