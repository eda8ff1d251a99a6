"""Let tyro build a command from a workflow's own signature and docstring."""

import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Union, get_args, get_origin

import docstring_parser
import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

MARKERS = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone)
METAVARS = {"Generator": "MODEL", "LockMethod": "METHOD", "Attack": "ATTACK", "Suite": "SUITE"}
HELP_WIDTH = 80

REGISTRY = ConstructorRegistry()


@REGISTRY.primitive_rule
def _parse_as_string(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """Where Python also takes a path or an object, the command line has only the string."""
    members = get_args(info.type) if get_origin(info.type) is Union else ()
    names = [METAVARS[member.__name__] for member in members if member.__name__ in METAVARS]
    if str not in members or not (names or Path in members):
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=names[0] if names else "PATH",
        instance_from_str=lambda arguments: arguments[0],
        is_instance=lambda value: value is None or isinstance(value, str),
        str_from_instance=lambda value: [str(value)],
    )


def run_command(workflow: Callable[..., Any], arguments: Sequence[str], epilog: str = "") -> Any:
    """Parse `arguments`, call the workflow and return its result."""
    paragraphs = [*get_description(workflow).split("\n\n"), epilog]
    return tyro.cli(
        _annotate_help(workflow),
        prog=f"gausslock {workflow.__name__.replace('_', '-')}",
        description="\n\n".join(textwrap.fill(text, HELP_WIDTH) for text in paragraphs if text),
        args=merge_repeated_flags(arguments, set(_iterate_list_flags(workflow))),
        config=MARKERS,
        registry=REGISTRY,
    )


def get_description(workflow: Callable[..., Any]) -> str:
    """Return the docstring's paragraphs before `Args:`, each on one line."""
    text = (inspect.getdoc(workflow) or "").partition("\n\nArgs:")[0]
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))


def get_parameter_help(function: Callable[..., Any]) -> dict[str, str]:
    """Return the text of each parameter of a workflow, or of each field of a dataclass."""
    parameters = docstring_parser.parse_from_object(function).params
    return {p.arg_name: " ".join((p.description or "").split()) for p in parameters}


def has_informative_default(parameter: inspect.Parameter) -> bool:
    """What None, False or an empty list means is said in the parameter's own text."""
    default = parameter.default
    return not (default is parameter.empty or default is None or default is False or default == ())


def _annotate_help(workflow: Callable[..., Any]) -> Callable[..., Any]:
    """tyro would keep the docstring's line breaks, and print hints such as `(default: None)`."""

    @wraps(workflow)
    def command(*arguments: Any, **options: Any) -> Any:
        return workflow(*arguments, **options)

    signature, texts = inspect.signature(workflow), get_parameter_help(workflow)
    parameters = []
    for name, parameter in signature.parameters.items():
        if not is_dataclass(parameter.annotation):
            has_hint = parameter.default is parameter.empty or has_informative_default(parameter)
            config = tyro.conf.arg(
                help=texts.get(name), help_behavior_hint=None if has_hint else ""
            )
            parameter = parameter.replace(annotation=Annotated[parameter.annotation, config])
        parameters.append(parameter)
    vars(command)["__signature__"] = signature.replace(parameters=parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    del vars(command)["__wrapped__"]  # tyro would read the annotations of `workflow` through it.
    return command


def merge_repeated_flags(arguments: Sequence[str], list_flags: set[str]) -> list[str]:
    """Turn `--target a --target b` into `--target a b`. tyro would keep only the last."""
    groups: list[list[str]] = [[]]
    groups_by_flag: dict[str, list[str]] = {}
    current = groups[0]
    for argument in arguments:
        name, has_value, value = argument.partition("=")
        if (flag := name.replace("_", "-")) in list_flags:
            if flag not in groups_by_flag:
                groups.append(groups_by_flag.setdefault(flag, [flag]))
            current = groups_by_flag[flag]
            current += [value] if has_value else []
        elif argument.startswith("--") or argument == "-h":
            groups.append(current := [argument])
        else:
            current.append(argument)
    return [argument for group in groups for argument in group]


def _iterate_list_flags(function: Callable[..., Any]) -> Iterator[str]:
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = parameter.annotation
        members = get_args(annotation) if get_origin(annotation) is Union else [annotation]
        if isinstance(annotation, type) and is_dataclass(annotation):
            yield from _iterate_list_flags(annotation)
        elif any(get_origin(member) in (Sequence, tuple, list) for member in members):
            yield f"--{name.replace('_', '-')}"
