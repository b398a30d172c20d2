from pathlib import Path

import click

from sb3_banana.cli import _options
from sb3_banana.files import atomic_write


@click.command(cls=_options.ZooStyleCommand, short_help="Write an agent's network as ONNX or a state dict.")
@_options.model_options
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="The .onnx, .pth or .pt to write.")
@click.option("--network-only", is_flag=True, help="Write the bare network, even if that is not the whole agent.")
@_options.force_option
def export(source: str, trust: bool, activation: str | None, output: Path, network_only: bool, force: bool) -> None:
    """Write the Q-network that an agent plays with as ONNX, or as a plain PyTorch state dict.

    MODEL is a zip, a Zoo run folder, a course checkpoint or the name of a shipped agent. ONNX needs an extra:
    pip install ".[onnx]" (in a checkout).

    \b
    Examples:
      sb3-banana export ddqn -o ddqn.onnx
      sb3-banana export logs/ddqn/Banana-v0_1 -o weights.pth
    """
    _options.check_output(output, force, [".onnx", ".pth", ".pt"])
    from sb3_banana.agents.export import check_holds_agent, to_onnx, to_state_dict
    from sb3_banana.agents.models import load_model
    from sb3_banana.cli._loading import load_checkpoint

    model = load_model(load_checkpoint(source, activation), trust=trust)
    is_onnx, record = output.suffix.lower() == ".onnx", model.env_record
    if not network_only:
        check_holds_agent(model, is_onnx)
    content, notes = to_onnx(model, is_whole=not network_only) if is_onnx else to_state_dict(model)
    with atomic_write(output) as file:
        file.write(content)
    click.echo("\n".join(notes))
    if network_only:
        click.echo("This is the bare network. Give it the observations of sb3_banana.make_env(model).")
    if getattr(model, "observation_fields", None):
        click.echo("Its inputs are the parts of an observation, as sb3_banana.ReadableObservation gives them.")
    if record.frame_stack:
        click.echo(f"It takes {record.frame_stack} observations at a time, stacked as by SB3's VecFrameStack.")
    click.echo(f"Wrote {output}")
