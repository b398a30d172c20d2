from pathlib import Path

import click

from sb3_banana.cli import _options
from sb3_banana.cli._loading import load_agent
from sb3_banana.cli._report import plain_warnings
from sb3_banana.files import atomic_write


@click.command(short_help="Write an agent's network as ONNX or a state dict.")
@_options.model_argument
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="The .onnx, .pth or .pt to write.")
@_options.force_option
def export(source: str, output: Path, force: bool) -> None:
    """Write the Q-network that an agent plays with as ONNX, or as a plain PyTorch state dict.

    MODEL is a zip, a Zoo run folder, a course checkpoint or the name of a shipped agent. ONNX needs an extra:
    pip install ".[onnx]" (in a checkout).

    \b
    Examples:
      sb3-banana export ddqn -o ddqn.onnx
      sb3-banana export logs/ddqn/Banana-v0_1 -o weights.pth
    """
    _options.check_output(output, force, [".onnx", ".pth", ".pt"])
    from sb3_banana.agents.export import PREPROCESSING, onnx_inputs, plain_layers, to_onnx, to_state_dict
    from sb3_banana.agents.models import has_own_predict

    with plain_warnings():
        model = load_agent(source)
    if output.suffix.lower() == ".onnx":
        content = to_onnx(model)
        inputs = (
            f"{name} {space.dtype} {['batch', *(space.shape or ())]}" for name, space in onnx_inputs(model).items()
        )
        summary = f"Input: {', '.join(inputs)}. Outputs: q_values and action.".replace("'", "")
    else:
        content, layers = to_state_dict(model), plain_layers(model)
        summary = "The network is not a plain stack of linear layers, so its weights keep their own names."
        if layers:
            summary = f"Layers: fc1 to fc{len(layers)}, with {model.policy.activation_fn.__name__} between them."
    with atomic_write(output) as file:
        file.write(content)
    click.echo(summary)
    if steps := [name for name in PREPROCESSING if getattr(model, name, None)]:
        click.echo(f"The network expects observations after the model's {', '.join(steps)}, as make_env gives them.")
    if has_own_predict(model):
        click.echo(f"Warning: {type(model).__name__} has its own predict, which is not part of this file.", err=True)
    click.echo(f"Wrote {output}")
