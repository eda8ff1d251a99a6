"""Resolve a method, an attack or a suite from an instance, a built-in name or `module:name`."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name

from gausslock.attacks.attack import Attack
from gausslock.errors import InputError


def resolve_plugin[Plugin](
    value: str | Plugin, base_class: type[Plugin], flag: str, built_in: Mapping[str, Plugin]
) -> Plugin:
    """`module:name` may name an instance, or a class or function that returns one."""
    if isinstance(value, str) and value in built_in:
        return built_in[value]
    plugin: object = value
    if isinstance(value, str):
        if ":" not in value:
            raise InputError(f"{flag} is {value!r}; use {', '.join([*built_in, 'MODULE:NAME'])}.")
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            plugin = resolve_name(value)
            if callable(plugin) and not isinstance(plugin, base_class):
                plugin = plugin()
        except Exception as error:  # The user's code may raise anything.
            raise InputError(f"{flag} {value} failed: {error!r}.") from error
    if not isinstance(plugin, base_class):
        raise InputError(
            f"{flag} {value} is a {type(plugin).__name__}, not a gausslock.{base_class.__name__}."
        )
    return plugin


def resolve_attacks(values: Sequence[str | Attack] | str | Attack) -> list[Attack]:
    items = [values] if isinstance(values, str | Attack) else values
    return [resolve_plugin(item, Attack, "--attack", {}) for item in items]
