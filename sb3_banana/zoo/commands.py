"""Command lines to suggest to a user. They name this very Python, so they work whatever is on the PATH."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from sb3_banana.agents.models import load_model
from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.checks import import_by_name
from sb3_banana.storage.layers import layers_in
from sb3_banana.storage.plain_data import Missing, Pickled


def flags_to_play(run: RunFolder) -> list[str]:
    """What ``evaluate`` and ``watch`` need for the user's own run. They trust no file, and files hold no secret."""
    try:
        record = load_model(run.final_model).env_record
        layers = layers_in(record.env_wrapper, "other", trust=False) + record.layers
        names_function = any(not isinstance(import_by_name("wrapper", x.name), type) for x in layers if x.is_named)
    except ValueError:
        return ["--trust"]
    options = (record.env_kwargs or {}) | record.eval_env_kwargs
    values = [*options.values(), *(value for layer in layers for value in (layer.arguments or {}).values())]
    has_own_modules = any(Path(name).is_file() for name in run.args.get("own_code") or ())
    needs_trust = names_function or has_own_modules or any(isinstance(value, Pickled) for value in values)
    missing = [f"{name}:VALUE" for name, value in options.items() if isinstance(value, Missing)]
    return ["--trust"] * needs_trust + ["--env-kwargs"] * bool(missing) + missing


def python_command(module: str, *arguments: object) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([sys.executable, "-m", module, *map(str, arguments)])
