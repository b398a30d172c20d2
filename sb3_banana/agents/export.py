"""A model's Q-network in forms that run without Stable-Baselines3. Each comes with notes on how to use it."""

import io
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_banana.agents.environment import record_of
from sb3_banana.agents.models import QFunction, has_own_predict
from sb3_banana.agents.raw import Normalizer, wrappers_left_out
from sb3_banana.spaces.actions import Actions
from sb3_banana.spaces.mask_sources import BRANCH_MASK, MASK
from sb3_banana.spaces.memory import MEMORY, has_memory

OUTPUTS = ["q_values", "action", "next_state"]
FAR = 1000  # in float32, an input this many times its spread away from 0 would keep too few digits
_SCALES = (
    "Around the layers, apply the scales that the file holds (origin is 0 if it is not there):\n"
    "  z = (inputs - origin - centre) * factor\n"
    "  near = z.clip(-reach, reach)\n"
    "  q_values = unit * layers(near + sign(z) * log1p(abs(z - near)))"
)
_SQUASHING = (
    "The scales are folded into the layers. These are exact from low to high, and beyond that the model does this:\n"
    "  low = {}\n  high = {}\n"
    "  near, width = observation.clip(low, high), (high - low) / {:g}\n"
    "  observation = near + sign(observation - near) * width * log1p(abs(observation - near) / width)"
)


def check_holds_agent(model: BaseAlgorithm, is_onnx: bool) -> None:
    """Refuse a format whose file would not play as the model does."""
    QFunction(model)
    record = record_of(model)
    lacking = [f"the wrapper {name}" for name in wrappers_left_out(record)]
    lacking += [f"the predict of {type(model).__name__}"] * has_own_predict(model)
    use_onnx = not (lacking or is_onnx)
    computed = {"normalization": record.normalizer, "memory": has_memory(model.observation_space)}
    computed["numbering of actions"] = not Actions(model.action_space).is_plain
    lacking += [f"its {name}" for name, is_used in computed.items() if is_used and not is_onnx]
    if lacking:
        raise ValueError(
            f"This format cannot hold the whole agent: it would lack {' and '.join(lacking)}. "
            + "Export it to an .onnx file, which can. " * use_onnx
            + "To write the bare network, which takes the observations of sb3_banana.make_env, add --network-only."
        )


def to_state_dict(model: BaseAlgorithm) -> tuple[bytes, list[str]]:
    """The playing network's weights. A plain stack gets the course's layer names: ``fc1``, ``fc2`` and so on."""
    network: Any = QFunction(model).network
    stack, extractor, (offset, factor) = getattr(network, "q_net", None), network.features_extractor, _scales(network)
    layers = [deepcopy(x).double() for x in stack if type(x) is nn.Linear] if isinstance(stack, nn.Sequential) else []
    is_plain = len(list(network.parameters())) == 2 * len(layers) and layers[-1].out_features == network.action_space.n
    is_flat = type(extractor).forward in (FlattenExtractor.forward, CombinedExtractor.forward)
    if is_plain and is_flat and (offset * factor).abs().max() < FAR:
        notes = [f"Layers: fc1 to fc{len(layers)}, with {network.activation_fn.__name__} between them."]
        layers[0].weight.data *= factor
        layers[0].bias.data -= layers[0].weight.data @ offset
        for parameter in layers[-1].parameters():
            parameter.data *= getattr(network, "unit", 1)
        if hasattr(extractor, "reach") and (reach := extractor.reach.item()) < FAR:
            width = reach / factor.clamp(min=1e-12)
            low, high = ([float(f"{x:.6g}") for x in bound] for bound in (offset - width, offset + width))
            whole: Any = spaces.flatten_space(model.observation_space)
            if (whole.low < low).any() or (whole.high > high).any():
                notes.append(_SQUASHING.format(low, high, 2 * reach))
        network = nn.ModuleDict({f"fc{number}": layer for number, layer in enumerate(layers, 1)}).float()
    else:
        notes = ["The network is not a plain stack of linear layers, so its weights keep their own names."]
        if not is_flat:
            notes.append(f"It reads observations through a {type(extractor).__name__}, whose code only ONNX includes.")
        notes += [_SCALES] * (hasattr(extractor, "centre") or hasattr(network, "unit"))
    parts = _parts(model.observation_space)
    if is_flat and not isinstance(model.observation_space, spaces.Box):
        notes.append(f"The input is {', then '.join(parts) or 'the observation'}. Discrete values are one-hot.")
    if any(map(is_image_space, parts.values())) and network.normalize_images:
        notes.append("Give it images with their channels first, divided by 255.")
    notes += ["Choose the highest Q-value among the legal actions."] * getattr(model, "uses_masks", False)
    # Cloned, because torch saves the whole storage that a tensor is a view of.
    th.save({name: tensor.cpu().clone() for name, tensor in network.state_dict().items()}, file := io.BytesIO())
    return file.getvalue(), notes


def _parts(space: spaces.Space) -> dict[str, Any]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def _scales(network: Any) -> tuple[th.Tensor, th.Tensor]:
    """What the network takes off its inputs, and what it then multiplies them by."""
    extractor, zeros = network.features_extractor, th.zeros(network.features_dim, dtype=th.float64)
    offset = zeros + getattr(network, "origin", 0) + getattr(extractor, "centre", 0)
    return offset, zeros + getattr(extractor, "factor", 1)


class _Greedy(nn.Module):
    """From the graph's inputs to its outputs.

    :param is_whole: Take the task's own observations, and not those of ``make_env``.
    """

    def __init__(self, model: BaseAlgorithm, is_whole: bool) -> None:
        super().__init__()
        self.normalize = Normalizer(record_of(model).normalization if is_whole else None)
        self.q_function, self.actions = QFunction(model), Actions(model.action_space)
        self.memory: Any = vars(model).get("_memory") if is_whole else None
        self.parts, fields = _parts(model.observation_space), getattr(model, "observation_fields", None) or {}
        for key in [MEMORY] * is_whole + [MASK] * (is_whole and BRANCH_MASK in self.parts):  # the graph works these out
            self.parts.pop(key, None)
        self.starts = {key: fields[key][1] for key in fields if is_whole and key.endswith("_from_0")}

    def forward(self, *inputs: th.Tensor) -> tuple[th.Tensor, ...]:
        seen = dict(zip(self.parts, inputs, strict=False))
        seen |= {key: seen[key] - th.tensor(start) for key, start in self.starts.items()}
        if BRANCH_MASK in seen and MASK not in seen:  # a joint action is legal if none of its choices is illegal
            seen[MASK] = (
                (seen[BRANCH_MASK].float() <= 0).float() @ th.tensor(self.actions.one_hots().T).float() < 1
            ).float()
        if self.memory is not None:
            seen[MEMORY] = self.memory.advance(inputs[-1], seen, th)
        values = self.q_function(self.normalize(seen.get("", seen)))
        best = values.argmax(dim=1)
        state = [self.memory.state_after(seen[MEMORY], best, th)] if self.memory else []
        return values, best if self.actions.is_plain else th.tensor(self.actions.table)[best], *state


def to_onnx(model: BaseAlgorithm, is_whole: bool = True) -> tuple[bytes, list[str]]:
    """A graph from a batch of observations to ``q_values`` and ``action``. A Dict gives one input for each key."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ValueError('ONNX export needs an extra: pip install ".[onnx]" (in a checkout)')
    greedy = _Greedy(model, is_whole).eval()
    offset, factor = _scales(greedy.q_function.network)
    moments = greedy.normalize.normalization["statistics"].values()
    distances = [(offset * factor).numpy(), *(x["mean"] / np.sqrt(np.add(x["var"], 1e-8)) for x in moments)]
    is_far, examples = any(np.abs(distance).max() > FAR for distance in distances), {}
    for key, part in greedy.parts.items():
        name = key.removesuffix("_from_0") if key in greedy.starts else key or "observation"
        example = th.as_tensor(np.array([part.sample() + np.asarray(greedy.starts.get(key, 0), part.dtype)] * 2))
        is_rounded = example.is_floating_point() and not is_far
        is_taken = name in OUTPUTS or (name == "state" and greedy.memory)
        examples[f"{name}_input" if is_taken else name] = example.float() if is_rounded else example
    examples |= {"state": th.tensor(greedy.memory.start(2))} if greedy.memory else {}
    graph = _lowest_opset(greedy, examples, OUTPUTS if greedy.memory else OUTPUTS[:2])
    for name in ("env_id", "frame_stack"):  # never the environment's options, which may be private
        graph.metadata_props.add(key=name, value=json.dumps(getattr(record_of(model), name)))
    inputs = (f"{name} {x.numpy().dtype} {['batch', *x.shape[1:]]}".replace("'", "") for name, x in examples.items())
    notes = [f"Input: {', '.join(inputs)}. Outputs: q_values and action. Opset {graph.opset_import[0].version}."]
    notes += ["The graph normalizes the observations itself, so give it raw ones."] * bool(moments)
    notes += ["The state is zeros at an episode's start, and then the output next_state."] * bool(greedy.memory)
    return graph.SerializeToString(), notes


def _lowest_opset(module: nn.Module, examples: dict[str, th.Tensor], outputs: list[str]) -> Any:
    """Torch's older exporter writes the low opsets. Its newer one starts at 18, and knows more operators."""
    import onnx

    inputs = {f"input:{name}": name for name in examples}  # torch refuses a name such as "0"
    export: Any = partial(th.onnx.export, module, tuple(examples.values()), input_names=[*inputs], output_names=outputs)
    axes, batch = {name: {0: "batch"} for name in (*inputs, *outputs)}, th.export.Dim("batch")
    with _quiet():
        for opset in range(7, 18):
            with suppress(Exception):  # this opset lacks an operator
                for name in ("sinh", "asinh"):  # the memory needs these, which ONNX has and this exporter lacks
                    th.onnx.register_custom_op_symbolic(f"aten::{name}", lambda g, x, op=name: g.op(op.title(), x), 9)
                export(file := io.BytesIO(), dynamic_axes=axes, opset_version=opset, dynamo=False)
                onnx.checker.check_model(model := onnx.load_from_string(file.getvalue()), full_check=True)
                break
        else:
            model = export(dynamic_shapes=(({0: batch},) * len(inputs),), opset_version=18, verbose=False).model_proto
    for value in model.graph.input:
        value.name = inputs.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [inputs.get(name, name) for name in node.input]
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """An attempt that fails prints its whole graph from C++, and the exporters warn of their own parts."""
    with open(os.devnull, "w") as void, redirect_stderr(void), warnings.catch_warnings():  # noqa: PTH123
        warnings.simplefilter("ignore")
        output = os.dup(1)
        os.dup2(void.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(output, 1)
            os.close(output)
