"""A support that follows the task: the range of C51's atoms grows whenever a return comes near one of its ends."""

import torch as th

SMALLEST = 1e-6  # how far a support reaches before any reward has been seen
MARGIN = 0.4  # how far a new end lies beyond the expected returns, as a share of their range
UNLIKELY = 0.05  # the odds of a new atom beyond the old ends, beside an old one, if the support grows but little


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

    Each new atom gets the mean weights of the old atoms that C51's projection would share with it.
    """
    new, growth = th.linspace(low, high, len(atoms), device=atoms.device), (high - low) / (atoms[-1] - atoms[0])
    shares = (1 - (new[:, None] - atoms).abs() / (new[1] - new[0])).clamp(min=0)
    shares += UNLIKELY / len(atoms) / growth.clamp(max=1e4)  # the farther an atom lies, the more it pulls the mean
    totals = shares.sum(dim=1, keepdim=True)
    for layer in output_layers:
        for parameter in layer.parameters():
            parameter.copy_((shares / totals @ parameter.view(-1, len(atoms), parameter[0].numel())).view_as(parameter))
    # The last layer serves all actions: a dueling network would cancel a change that all its advantages share.
    output_layers[-1].get_parameter("bias").view(-1, len(atoms)).add_(totals.log().T)
    atoms.copy_(new)
