"""Working out how a state dict's layers connect. It holds no ``forward``, so several readings may fit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice, pairwise, product

from sb3_banana.agents.importing.layers import BatchNorm, Layer
from sb3_banana.sim.scene import OBSERVATION_SIZE, Action

MAX_READINGS = 24
_MAX_CHAINS = 800  # enough for a dueling network with eight hidden layers of one shape
_MAX_PLACEMENTS = 4000
Chain = tuple[Layer, ...]


@dataclass(frozen=True, order=True)
class Rank:
    """How unlikely a reading is.

    :param evidence: What the file says against it. If the best readings tie in this, the file is ambiguous.
    :param habit: How far it is from the way that most people write networks. This orders readings that tie.
    """

    evidence: tuple[int, ...] = ()
    habit: tuple[int, ...] = ()


@dataclass(frozen=True)
class Reading:
    """One way to connect the layers. A plain stack has only ``advantage``, and two towers have no ``trunk``.

    :param norms: Each batch normalization, with the layer whose output it takes, or None for the observation.
    :param norm_first: Whether those come before that layer's activation.
    """

    trunk: Chain
    advantage: Chain
    value: Chain
    norms: tuple[tuple[BatchNorm, Layer | None], ...] = ()
    norm_first: bool = True
    rank: Rank = field(default_factory=Rank)

    @property
    def used(self) -> Chain:
        return (*self.trunk, *self.advantage, *self.value, *(norm for norm, _ in self.norms))

    def uses(self, layer: Layer) -> bool:
        """Whether it uses the layer, whole or split into two heads."""
        return any(part.position == layer.position for part in self.used)

    def describe(self) -> list[str]:
        parts = {"Trunk": self.trunk, "Advantage head" if self.value else "Layers": self.advantage}
        lines = [
            f"{title}: {_listing(chain)}" for title, chain in (parts | {"Value head": self.value}).items() if chain
        ]
        side = "before" if self.norm_first else "after"
        for norm, host in self.norms:
            place = "on the observation" if host is None else f"on the output of {host.name}, {side} any activation"
            lines.append(f"Batch normalization: {norm.name} {place}")
        return lines


def find_readings(layers: Sequence[Layer], activation: str) -> list[Reading]:
    """The likeliest readings from 37 observations to 4 actions, best first. A ``ValueError`` says why none fits."""
    linears = tuple(layer for layer in layers if not isinstance(layer, BatchNorm))
    layouts = _layouts(linears, any_order=False)
    if not layouts or layouts[0].rank.evidence[0]:  # the saved order leaves out a trained layer, or needs a new one
        layouts = _layouts(linears, any_order=True) or layouts
    if not layouts:
        raise ValueError(_why_no_layout(linears))
    readings = (reading for layout in layouts for reading in _with_norms(layout, layers, activation))
    if best := _likeliest(readings):
        return best
    norms = ", ".join(f"{layer.name} ({layer.outputs})" for layer in layers if isinstance(layer, BatchNorm))
    raise ValueError(f"its batch normalizations, {norms}, do not fit between its layers: {_listing(linears)}.")


def _likeliest(readings: Iterator[Reading]) -> list[Reading]:
    return sorted(readings, key=lambda reading: reading.rank)[:MAX_READINGS]


def _layouts(layers: Chain, any_order: bool) -> list[Reading]:
    """The likeliest ways to arrange linear layers as a plain stack or as a dueling network."""
    chains = list(islice(_chains(layers, OBSERVATION_SIZE, any_order), _MAX_CHAINS + 1))
    if len(chains) > _MAX_CHAINS:
        chains = [layers] if layers in chains else []
    to_value = [chain for chain in chains if chain[-1].outputs == 1]
    to_actions = [chain for chain in chains if chain[-1].outputs == len(Action)]
    layouts = [Reading((), chain, ()) for chain in to_actions]
    for first, second in product(to_actions, to_value):
        shared = len(set(first) & set(second))
        if first[:shared] == second[:shared] and shared < min(len(first), len(second)):
            layouts.append(Reading(first[:shared], first[shared:], second[shared:]))
    if all(layer.inputs != len(Action) + 1 for layer in layers):
        layouts += [split for chain in chains if chain[-1].outputs == len(Action) + 1 for split in _split_last(chain)]
    return _likeliest(replace(layout, rank=_rank_layout(layout, layers)) for layout in layouts)


def _split_last(chain: Chain) -> Iterator[Reading]:
    """A dueling network may end in one layer, whose first or last unit is the value."""
    last, count = chain[-1], len(Action)
    yield Reading(chain[:-1], (last.units(1, count + 1),), (last.units(0, 1),))
    yield Reading(chain[:-1], (last.units(0, count),), (last.units(count, count + 1),))


def _chains(layers: Chain, width: int, any_order: bool, before: Chain = ()) -> Iterator[Chain]:
    """Every sequence of layers that starts from ``width`` inputs and whose sizes connect."""
    for index, layer in enumerate(layers):
        if layer.inputs == width:
            yield (*before, layer)
            rest = (layers[:index] if any_order else ()) + layers[index + 1 :]
            yield from _chains(rest, layer.outputs, any_order, (*before, layer))


def _rank_layout(layout: Reading, layers: Chain) -> Rank:
    trunk, advantage, value = layout.trunk, layout.advantage, layout.value
    is_trained = any(layer.spread > 1 for layer in layers if layer.inputs == OBSERVATION_SIZE)
    misused = sum(layout.uses(layer) == (is_trained and layer.looks_untrained) for layer in layers)
    disorder = _out_of_order(trunk + advantage) + _out_of_order(trunk + value)
    # Whether the heads are saved one after the other or alternating, the one that starts first usually ends first.
    crossed = bool(value) and (advantage[0].position < value[0].position) != (
        advantage[-1].position < value[-1].position
    )
    uneven = abs(len(advantage) - len(value)) if value else 0
    # Of two layers with 4 outputs, the one saved nearer to the value head is likelier to be the one in use.
    apart = abs(advantage[-1].position - value[-1].position) if value else 0
    return Rank((misused, _misnamed(layout), disorder > 0), (disorder, uneven, crossed, -len(trunk), apart))


def _out_of_order(chain: Sequence[Layer]) -> int:
    return sum(earlier.position > later.position for earlier, later in combinations(chain, 2))


def _misnamed(layout: Reading) -> int:
    """How many layers have a name that is more like another part's than like that of their own part."""
    if not layout.value:
        return 0
    parts = [(layout.trunk, 0), (layout.advantage, -1), (layout.value, -1)]
    names = [part[end].words if part else frozenset() for part, end in parts]
    return sum(
        len(layer.words & own) < max(len(layer.words & name) for name in names)
        for (part, _), own in zip(parts, names, strict=True)
        for layer in part
    )


def _with_norms(layout: Reading, layers: Sequence[Layer], activation: str) -> Iterator[Reading]:
    """The layout with each placement of the batch normalizations. One that never ran changes nothing."""
    norms = [layer for layer in layers if isinstance(layer, BatchNorm) and not layer.looks_untrained]
    for hosts in islice(product(*(_hosts(norm, layout, layers) for norm in norms)), _MAX_PLACEMENTS):
        if len(set(hosts)) < len(hosts):
            continue
        placed = tuple(zip(norms, hosts, strict=True))
        inner = [
            (norm, host) for norm, host in placed if host and host not in (layout.advantage[-1], *layout.value[-1:])
        ]
        negative = any(norm.saw_negatives for norm, _ in inner)
        alike = sum(len(_name_parts(norm) & _name_parts(host)) for norm, host in inner)
        for norm_first in (True, False) if inner else (True,):
            impossible = negative and not norm_first and activation in ("relu", "sigmoid")
            habit = (-alike, _out_of_order([host for _, host in inner]), norm_first != negative)
            rank = Rank((*layout.rank.evidence, impossible), (*layout.rank.habit, *habit))
            yield replace(layout, norms=placed, norm_first=norm_first, rank=rank)


def _hosts(norm: BatchNorm, layout: Reading, layers: Sequence[Layer]) -> list[Layer | None]:
    """What a normalization can follow. One that is saved on its own after a layer that fits belongs to that layer."""
    fitting = [layer for layer in layout.used if layer.outputs == norm.inputs]
    neighbours = layers[max(norm.position - 1, 0) : norm.position + 2]
    if neighbours[0] in fitting and sum(isinstance(layer, BatchNorm) for layer in neighbours) == 1:
        return [neighbours[0]]
    return [*([None] if norm.inputs == OBSERVATION_SIZE else []), *fitting]


def _name_parts(layer: Layer) -> frozenset[str]:
    return layer.words | set(re.findall(r"\d+", layer.name))


def _why_no_layout(layers: Chain) -> str:
    inputs, outputs = ({getattr(layer, end) for layer in layers} for end in ("inputs", "outputs"))
    is_stack = all(first.outputs == second.inputs for first, second in pairwise(layers))
    if layers and (is_stack or OBSERVATION_SIZE not in inputs or len(Action) not in outputs):
        found = f"{layers[0].inputs} inputs and {layers[-1].outputs} outputs" if is_stack else _listing(layers)
        return f"it has {found}, where Banana-v0 has {OBSERVATION_SIZE} observations and {len(Action)} actions."
    return f"its layers do not connect the observations to the actions in a clear way: {_listing(layers)}."


def _listing(layers: Chain) -> str:
    return ", ".join(map(str, layers))
