"""Mends Zoo's ``push_to_hub`` and ``load_from_hub``, which were written for older releases of the Hub's packages."""

from functools import wraps
from importlib import import_module
from typing import Any


def mend_hub_scripts() -> None:
    package: Any = import_module("huggingface_sb3")
    pushing = vars(import_module("huggingface_sb3.push_to_hub"))
    pushing.setdefault("generate_metadata", pushing.get("_generate_metadata"))
    download = package.load_from_hub

    @wraps(download)
    def load_from_hub(repo_id: str, filename: str) -> str:
        from huggingface_hub.errors import EntryNotFoundError
        from requests import HTTPError

        try:
            return download(repo_id, filename)
        except EntryNotFoundError as error:
            if filename != "vec_normalize.pkl" or isinstance(error, FileNotFoundError):  # the Hub was not reached
                raise
            raise HTTPError(str(error)) from error  # the error by which Zoo tells that a run has no statistics

    if not hasattr(download, "__wrapped__"):
        package.load_from_hub = load_from_hub
