"""Turn a trained model into a shipped agent: ``python -m benchmarks.pack_agent RUN NAME --command "..."``."""

from importlib.metadata import version
from pathlib import Path

import click

from benchmarks.common import PACKAGES
from sb3_banana.agents.models import find_zip
from sb3_banana.agents.pretrained import AGENTS, algorithm_class, pack
from sb3_banana.cli._options import check_output, force_option
from sb3_banana.ddqn.saving import read_settings
from sb3_banana.files import atomic_write

MAX_BYTES = 1_000_000


@click.command()
@click.argument("source", metavar="RUN_OR_ZIP", type=click.Path(exists=True, path_type=Path))
@click.argument("name")
@click.option("--command", required=True, help="The command that trained the model.")
@click.option("--half", is_flag=True, help="Store the weights as float16.")
@force_option
def main(source: Path, name: str, command: str, half: bool, force: bool) -> None:
    """Write NAME.json and NAME.npz into sb3_banana/agents."""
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
