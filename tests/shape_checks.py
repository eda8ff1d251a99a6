"""An import hook that checks jaxtyping annotations at run time.

jaxtyping's own hook fails on Python 3.15, and wraps the functions that Numba and Triton compile.
This one wraps only Python functions, methods and dataclass constructors with array annotations.
"""

import sys
from annotationlib import Format, get_annotations
from importlib.machinery import PathFinder, SourceFileLoader
from types import FunctionType
from typing import get_args

from beartype import beartype
from jaxtyping import AbstractArray, jaxtyped


def install_shape_checks(*packages):
    """Check every module of `packages` that is imported from now on."""
    prefixes = tuple(f"{package}." for package in packages)

    class ShapeCheckFinder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            spec = PathFinder.find_spec(name, path) if f"{name}.".startswith(prefixes) else None
            if spec and isinstance(spec.loader, SourceFileLoader):
                spec.loader = ShapeCheckLoader(name, spec.origin)
            return spec

    sys.meta_path.insert(0, ShapeCheckFinder)


class ShapeCheckLoader(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        wrap_members(module, module.__name__)


def wrap_members(owner, module_name):
    for name, member in list(vars(owner).items()):
        if isinstance(member, type) and member.__module__ == module_name:
            wrap_members(member, module_name)
        elif isinstance(member, property) and needs_check(member.fget, module_name):
            setattr(owner, name, member.getter(add_shape_check(member.fget)))
        elif isinstance(member, staticmethod | classmethod):
            if needs_check(member.__func__, module_name):
                setattr(owner, name, type(member)(add_shape_check(member.__func__)))
        elif needs_check(member, module_name):
            setattr(owner, name, add_shape_check(member))


def needs_check(member, module_name):
    is_local_function = isinstance(member, FunctionType) and member.__module__ == module_name
    return is_local_function and bool(get_array_annotations(member))


def add_shape_check(function):
    function.__annotations__ = get_array_annotations(function)  # mypy checks the others.
    return jaxtyped(typechecker=beartype)(function)


def get_array_annotations(function):
    annotations = get_annotations(function, format=Format.FORWARDREF)
    return {name: hint for name, hint in annotations.items() if contains_array(hint)}


def contains_array(hint):
    is_array = isinstance(hint, type) and issubclass(hint, AbstractArray)
    return is_array or any(map(contains_array, get_args(hint)))
