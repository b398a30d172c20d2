"""Importing mlagents-envs 0.28 beside a current protobuf.

It is the only release that installs on every Python that we support, but protobuf 4 and later refuse its generated
modules, and an older protobuf would hold back TensorBoard. Each of those modules holds its schema as a string of bytes.
So the schema is read without running the module, and an equal module is built from it.
"""

import ast
import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from sb3_banana.unity.player import PlayerError

RELEASE = "0.28.0"
GENERATED = "mlagents_envs.communicator_objects"
INSTALL = f"Run: pip install mlagents-envs=={RELEASE} setuptools"


def import_mlagents_envs() -> None:
    """After this, ``mlagents_envs.environment`` and the rest can be imported as usual."""
    if "mlagents_envs.environment" in sys.modules:
        return
    if find_spec("mlagents_envs") is None:
        raise PlayerError(f"A player built with ML-Agents 1.x needs the mlagents-envs package. {INSTALL}")
    installed = import_module("mlagents_envs").__version__
    if installed != RELEASE:
        raise PlayerError(f"mlagents-envs {installed} is installed, but only {RELEASE} works here. {INSTALL}")
    _rebuild_generated_modules()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about distutils, which it takes from setuptools on Python 3.12 and later
            import_module("mlagents_envs.environment")
    except ImportError as error:
        raise PlayerError(f"mlagents-envs cannot be imported: {error}. {INSTALL}") from error


def _rebuild_generated_modules() -> None:
    package = import_module(GENERATED)
    schemas = {schema.name: schema for schema in map(_schema_in, Path(package.__path__[0]).glob("*_pb2.py"))}
    pool = descriptor_pool.DescriptorPool()  # in the default one, its names would clash with those of unityagents

    def rebuild(file_name: str) -> None:
        schema = schemas.pop(file_name, None)
        if schema is None:  # done already, as another's dependency
            return
        for dependency in schema.dependency:
            rebuild(dependency)
        pool.Add(schema)
        name = f"{Path(file_name).stem}_pb2"
        module = sys.modules[f"{GENERATED}.{name}"] = _module_of(pool.FindFileByName(file_name), f"{GENERATED}.{name}")
        setattr(package, name, module)

    for file_name in list(schemas):
        rebuild(file_name)


def _schema_in(source: Path) -> Any:
    """The generated code says ``serialized_pb=_b('...')``, where ``_b`` encodes as Latin-1."""
    nodes = ast.walk(ast.parse(source.read_bytes()))
    call: Any = next(node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "serialized_pb")
    return descriptor_pb2.FileDescriptorProto.FromString(call.args[0].value.encode("latin-1"))


def _module_of(file: Any, name: str) -> ModuleType:
    module = ModuleType(name)
    contents = vars(module)
    contents["DESCRIPTOR"] = file
    for message_name, message in file.message_types_by_name.items():
        contents[message_name] = message_factory.GetMessageClass(message)
        contents[message_name].__module__ = name  # for pickle, which the package's own communicator uses
    for enum in file.enum_types_by_name.values():
        contents.update({value.name: value.number for value in enum.values})
    return module
