"""Hashes of source code, so that a stored result is not reused after its code has changed."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from gausslock.storage.hashing import hash_file, hash_values

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# These only parse arguments and format results.
PRESENTATION_PACKAGES = ("cli", "report")
# `hash_own_source` covers GaussLock, and the caller covers PyTorch by its version.
SKIPPED_PACKAGES = frozenset({"gausslock", "torch", *sys.stdlib_module_names}) - {"__main__"}


@cache
def hash_own_source() -> str:
    paths = sorted(path.relative_to(PACKAGE_DIRECTORY) for path in PACKAGE_DIRECTORY.rglob("*.py"))
    paths = [path for path in paths if path.parts[0] not in PRESENTATION_PACKAGES]
    return hash_values([hash_file(PACKAGE_DIRECTORY / path) for path in paths])


def hash_user_source(definitions: Iterable[type | FunctionType]) -> str:
    """Hash classes and functions from outside GaussLock, with the local modules that they use."""
    with_bases = (base for item in definitions for base in getattr(item, "__mro__", [item]))
    hashes, visited = set(), set[str]()
    for definition in {item for item in with_bases if not _is_skipped(item.__module__)}:
        # A notebook's classes have no source file, so the bytecode is hashed as well.
        members = vars(definition).values() if isinstance(definition, type) else [definition]
        functions = (inspect.unwrap(m) for m in members if isinstance(m, FunctionType))
        hashes |= {_hash_bytecode(function.__code__) for function in functions}
        if module := sys.modules.get(definition.__module__):
            hashes |= _hash_module(module, visited)
    return hash_values(sorted(hashes))


def _is_skipped(module_name: str) -> bool:
    return module_name.partition(".")[0] in SKIPPED_PACKAGES


def _get_path(module: ModuleType) -> Path | None:
    name = vars(module).get("__file__")
    return Path(name) if name and Path(name).is_file() else None


def _is_installed(path: Path) -> bool:
    return path.is_relative_to(sysconfig.get_path("purelib")) or "site-packages" in path.parts


def _hash_module(module: ModuleType, visited: set[str]) -> set[str]:
    if module.__name__ in visited or not (path := _get_path(module)):
        return set()
    visited.add(module.__name__)
    if _is_installed(path):
        return {_hash_installed_package(module.__name__.partition(".")[0]), hash_file(path)}
    hashes = {hash_file(path)}
    for value in list(vars(module).values()):
        if isinstance(value, type | FunctionType):
            value = sys.modules.get(value.__module__)
        if isinstance(value, ModuleType) and not _is_skipped(value.__name__):
            dependency_path = _get_path(value)
            if dependency_path and not _is_installed(dependency_path):
                hashes |= _hash_module(value, visited)
    return hashes


@cache
def _hash_installed_package(name: str) -> str:
    directories = getattr(sys.modules[name], "__path__", [])
    paths = sorted(path for directory in directories for path in Path(directory).rglob("*.py"))
    return hash_values([hash_file(path) for path in paths])


def _hash_bytecode(code: CodeType) -> str:
    def describe_constant(value: object) -> object:
        if isinstance(value, frozenset):  # Its order differs between processes.
            return sorted(map(repr, value))
        return _hash_bytecode(value) if isinstance(value, CodeType) else repr(value)

    constants = [describe_constant(value) for value in code.co_consts]
    return hash_values(hashlib.sha256(code.co_code).hexdigest(), code.co_names, constants)
