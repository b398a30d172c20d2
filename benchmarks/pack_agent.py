"""Turn a trained model into a shipped agent: ``python -m benchmarks.pack_agent RUN NAME --command "..."``."""

import io
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import numpy as np
from gymnasium import spaces

from benchmarks.common import PACKAGES
from sb3_banana.agents.models import find_zip
from sb3_banana.agents.pretrained import AGENTS, algorithm_class
from sb3_banana.cli._options import check_output, force_option
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.files import atomic_write
from sb3_banana.storage.saving import FORMAT_VERSION, read_settings

MAX_BYTES = 1_000_000
_KEPT_ATTRIBUTES = ("exploration_rate", "num_timesteps")


def pack(model: Any, provenance: dict[str, Any], half: bool = False) -> tuple[bytes, bytes]:
    """The contents of ``NAME.json`` and ``NAME.npz`` for a model that was loaded from a zip.

    :param provenance: How the model was made, for readers of the JSON.
    :param half: Store the weights as float16, which halves the file and changes the Q-values slightly.
    """
    if not isinstance(model, DoubleDQN) or not isinstance(model.observation_space, spaces.Box):
        raise ValueError("Only a DoubleDQN or a Rainbow with Box observations can be shipped.")
    names = {*model._rules.names, "policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs"}
    arguments = {name: vars(model)[name] for name in sorted(names - {"stop_when_solved"})}
    arguments["learning_rate"] = model.lr_schedule(1)
    arguments["train_freq"] = [model.train_freq.frequency, model.train_freq.unit.value]
    description = {
        "format_version": FORMAT_VERSION,
        **provenance,
        "algorithm": type(model).__name__,
        "policy": model.policy_class,
        "n_actions": model.action_space.n,
        "arguments": arguments,
        "attributes": model.env_record.to_saved() | {name: getattr(model, name) for name in _KEPT_ATTRIBUTES},
    }
    weights = {
        key: (tensor.half() if half and tensor.is_floating_point() else tensor).cpu().numpy()
        for key, tensor in model.playing_net.state_dict().items()
    }
    archive = io.BytesIO()
    bounds = {"observation_low": model.observation_space.low, "observation_high": model.observation_space.high}
    np.savez_compressed(archive, **bounds, **weights)  # type: ignore[arg-type]
    return (json.dumps(description, indent=2, default=_encode) + "\n").encode(), archive.getvalue()


def _encode(value: Any) -> Any:
    if isinstance(value, type):
        return {"class": f"{value.__module__}:{value.__qualname__}"}
    if isinstance(value, np.generic):
        return value.item()
    raise ValueError(f"The setting {value!r} cannot be written as JSON.")


@click.command()
@click.argument("source", metavar="RUN_OR_ZIP", type=click.Path(exists=True, path_type=Path))
@click.argument("name")
@click.option("--command", required=True, help="The command that trained the model.")
@click.option("--half", is_flag=True, help="Store the weights as float16.")
@force_option
def main(source: Path, name: str, command: str, half: bool, force: bool) -> None:
    """Write NAME.json and NAME.npz into sb3_banana/agents/shipped."""
    check_output(AGENTS / f"{name}.json", force, [".json"])
    path = find_zip(source) or source
    model = algorithm_class(read_settings(path)["algorithm"]).load(path, device="cpu")
    provenance = {
        "command": command,
        "versions": {package: version(package) for package in PACKAGES},
    }
    description, weights = pack(model, provenance, half)
    size = len(description) + len(weights)
    if size >= MAX_BYTES:
        raise click.ClickException(f"The agent takes {size:,} bytes, over the limit of {MAX_BYTES:,}. Try --half.")
    for suffix, content in ((".npz", weights), (".json", description)):
        with atomic_write(AGENTS / f"{name}{suffix}") as file:
            file.write(content)
    click.echo(f"Packed {name}: {size:,} bytes")


if __name__ == "__main__":
    main()
