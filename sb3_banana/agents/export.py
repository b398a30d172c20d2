"""A model's Q-network in forms that run without Stable-Baselines3."""

import io
import json
import logging
import warnings
from importlib.util import find_spec

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from sb3_banana.agents.environment import record_of
from sb3_banana.agents.models import QFunction, has_own_predict
from sb3_banana.agents.raw import Normalizer, wrappers_left_out

OUTPUTS = ["q_values", "action"]


def check_holds_agent(model: BaseAlgorithm, is_onnx: bool) -> None:
    """Refuse a format whose file would not play as the model does."""
    QFunction(model)
    record = record_of(model)
    lacking = [f"the wrapper {name}" for name in wrappers_left_out(record)]
    if has_own_predict(model):
        lacking.append(f"the predict of {type(model).__name__}")
    use_onnx = not (lacking or is_onnx)
    computed = {"normalization": record.normalizer, "scaling": getattr(model, "scaling", False)}
    computed["action masks"] = getattr(model, "uses_masks", False)
    lacking += [f"its {name}" for name, is_used in computed.items() if is_used and not is_onnx]
    if lacking:
        raise ValueError(
            f"This format cannot hold the whole agent: it would lack {' and '.join(lacking)}. "
            + "Export it to an .onnx file, which can. " * use_onnx
            + "To write the bare network, which takes the observations of sb3_banana.make_env, add --network-only."
        )


def plain_layers(model: BaseAlgorithm) -> list[nn.Linear] | None:
    """The layers of a Q-network that is nothing but a stack of linear ones."""
    network = QFunction(model).network
    stack = getattr(network, "q_net", None)
    if not isinstance(stack, nn.Sequential):
        return None
    layers = [layer for layer in stack if type(layer) is nn.Linear]
    is_all = len(network.state_dict()) == 2 * len(layers) and layers[-1].out_features == spaces.flatdim(
        model.action_space
    )
    return layers if is_all else None


def to_state_dict(model: BaseAlgorithm) -> bytes:
    """The playing network's weights. A plain stack gets the course's layer names: ``fc1``, ``fc2`` and so on."""
    layers = plain_layers(model)
    network = nn.ModuleDict({f"fc{i}": x for i, x in enumerate(layers, 1)}) if layers else QFunction(model).network
    file = io.BytesIO()
    # Cloned, because torch saves the whole storage that a tensor is a view of.
    th.save({name: tensor.cpu().clone() for name, tensor in network.state_dict().items()}, file)
    return file.getvalue()


def onnx_inputs(model: BaseAlgorithm) -> dict[str, spaces.Space]:
    """A Dict space gives one input for each key."""
    space = model.observation_space
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}


class _Greedy(nn.Module):
    def __init__(self, model: BaseAlgorithm, normalizes: bool) -> None:
        super().__init__()
        self.normalize = Normalizer(record_of(model).normalization if normalizes else None).to(model.device)
        self.q_function = QFunction(model)
        self.keys = list(onnx_inputs(model)) if isinstance(model.observation_space, spaces.Dict) else None

    def forward(self, parts: list[th.Tensor]) -> tuple[th.Tensor, th.Tensor]:
        observation = parts[0] if self.keys is None else dict(zip(self.keys, parts, strict=True))
        values = self.q_function(self.normalize(observation))
        return values, values.argmax(dim=1)


def to_onnx(model: BaseAlgorithm, normalizes: bool = True) -> bytes:
    """A graph from a batch of observations, as ``model.observation_space`` has them, to ``q_values`` and ``action``."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ValueError('ONNX export needs an extra: pip install ".[onnx]" (in a checkout)')
    greedy, inputs = _Greedy(model, normalizes).eval(), onnx_inputs(model)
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
                input_names=[f"{name}_input" if name in OUTPUTS else name for name in inputs],
                output_names=OUTPUTS,
                dynamic_shapes=([{0: batch}] * len(examples),),
                dynamo=True,
                verbose=False,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    for name in ("env_id", "frame_stack"):  # never the environment's options, which may be private
        program.model.metadata_props[name] = json.dumps(getattr(record_of(model), name))
    return program.model_proto.SerializeToString()
