"""The earlier names of what is now in ``run_folder``."""

from pathlib import Path
from typing import Any

from sb3_banana.agents.run_folder import RunFolder, SweepFolder


def read_zoo_file(run: Path, name: str) -> dict[str, Any]:
    return RunFolder(run).args if name == "args.yml" else RunFolder(run).config


def find_final_model(run: Path) -> Path | None:
    return RunFolder(run).final_model


def finished_seeds(sweep: Path) -> dict[int, Path]:
    return SweepFolder(sweep).finished_seeds()
