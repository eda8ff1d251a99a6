"""Run the `gausslock` commands and the Python blocks of each page, in order, at a tiny size."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest
from docs_stand_ins import install_stand_ins
from markdown_it import MarkdownIt

from gausslock.cli.main import main

ROOT = Path(__file__).parents[2]
SHELL_LANGUAGES = ("", "sh", "bash", "shell", "console")
EXEMPTION = "<!-- not run:"
# The docs show these libraries, which GaussLock does not depend on.
OPTIONAL_MODULES = ("pandas",)


def list_commands(script):
    """Return the arguments of each `gausslock` command. One that ends in `...` is an outline."""
    lines = re.split(r"\n|&&", script.replace("\\\n", " "))
    matches = (re.match(r"\s*(?:\$ )?gausslock (?:--processes \d+ )?(.*)", line) for line in lines)
    commands = (shlex.split(match[1], comments=True) for match in matches if match)
    return [arguments for arguments in commands if "..." not in arguments]


def list_examples(page):
    """Return each Python block as a string, and each command as a list of arguments."""
    tokens, examples = MarkdownIt().parse(page.read_text(encoding="utf-8")), []
    for previous, token in zip([tokens[0], *tokens], tokens, strict=False):
        if token.type == "fence" and not previous.content.startswith(EXEMPTION):
            if token.info == "python":
                examples.append(token.content)
            elif token.info in SHELL_LANGUAGES:
                examples += list_commands(token.content)
    return examples


EXAMPLES = {
    page.relative_to(ROOT).as_posix(): examples
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    if (examples := list_examples(page))
}


def test_examples_are_found():
    assert "lock" in [example[0] for example in EXAMPLES["README.md"]]
    assert any(isinstance(example, str) for example in EXAMPLES["CONTRIBUTING.md"])


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    calls, namespace = install_stand_ins(monkeypatch), {"__name__": "example"}
    for example in EXAMPLES[page]:
        if isinstance(example, str):
            code = compile(example, page, "exec")
            if all(find_spec(name) for name in OPTIONAL_MODULES if f"import {name}" in example):
                exec(code, namespace)
        else:
            calls.clear()
            assert main(example) == 0, shlex.join(example)
            assert calls[0] == example[0]
