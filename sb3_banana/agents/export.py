"""A model's Q-network in forms that run without Stable-Baselines3."""

import io
import json
import logging
import warnings
from importlib.util import find_spec
from typing import Any

import torch as th
from gymnasium import spaces
from torch import nn

from sb3_banana.agents.models import QFunction

PREPROCESSING = ("env_kwargs", "env_wrapper", "frame_stack", "normalization")


def plain_layers(model: Any) -> list[nn.Linear] | None:
    """The layers of a Q-network that is nothing but a stack of linear ones."""
    network = QFunction(model).network
    stack = getattr(network, "q_net", None)
    if not isinstance(stack, nn.Sequential):
        return None
    layers = [layer for layer in stack if type(layer) is nn.Linear]
    is_all = len(network.state_dict()) == 2 * len(layers) and layers[-1].out_features == model.action_space.n
    return layers if is_all else None


def to_state_dict(model: Any) -> bytes:
    """The playing network's weights. A plain stack gets the course's layer names: ``fc1``, ``fc2`` and so on."""
    layers = plain_layers(model)
    network = nn.ModuleDict({f"fc{i}": x for i, x in enumerate(layers, 1)}) if layers else QFunction(model).network
    file = io.BytesIO()
    # Cloned, because torch saves the whole storage that a tensor is a view of.
    th.save({name: tensor.cpu().clone() for name, tensor in network.state_dict().items()}, file)
    return file.getvalue()


def onnx_inputs(model: Any) -> dict[str, spaces.Space]:
    """A Dict space gives one input for each key."""
    space = model.observation_space
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}


class _Greedy(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.q_function = QFunction(model)
        self.keys = list(onnx_inputs(model)) if isinstance(model.observation_space, spaces.Dict) else None

    def forward(self, parts: list[th.Tensor]) -> tuple[th.Tensor, th.Tensor]:
        values = self.q_function(parts[0] if self.keys is None else dict(zip(self.keys, parts, strict=True)))
        return values, values.argmax(dim=1)


def to_onnx(model: Any) -> bytes:
    """A graph from a batch of observations, as ``model.observation_space`` has them, to ``q_values`` and ``action``."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ValueError('ONNX export needs an extra: pip install ".[onnx]" (in a checkout)')
    greedy, inputs = _Greedy(model).eval(), onnx_inputs(model)
    # With an example batch of one, the exporter would fix the batch size at one.
    examples = [th.stack([th.as_tensor(space.sample())] * 2).to(model.device) for space in inputs.values()]
    batch = th.export.Dim("batch")
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # it lists optional packages that are missing, such as torchvision
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # deprecations between torch's own parts
            program = th.onnx.export(
                greedy,
                (examples,),
                input_names=list(inputs),
                output_names=["q_values", "action"],
                dynamic_shapes=([{0: batch}] * len(examples),),
                dynamo=True,
                verbose=False,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    for name in ("env_id", *PREPROCESSING):
        program.model.metadata_props[name] = json.dumps(getattr(model, name, None), default=str)
    return program.model_proto.SerializeToString()
