"""The command pages are current, and every link in the docs resolves."""

import re
import runpy
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from gausslock.cli.main import COMMANDS, main

ROOT = Path(__file__).parents[2]
COMMAND_DIRECTORY = ROOT / "docs/commands"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def test_command_pages_are_current():
    expected = runpy.run_path(str(COMMAND_DIRECTORY / "generate.py"))["create_pages"]()
    actual = {p.name: p.read_text(encoding="utf-8") for p in COMMAND_DIRECTORY.glob("*.md")}
    assert actual == expected, "Run `python docs/commands/generate.py`."


@pytest.mark.parametrize("command", COMMANDS)
def test_page_has_the_options_that_the_parser_has(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    parsed = re.findall(r"^. (--\w[\w-]*)", capsys.readouterr().out, re.MULTILINE)
    page = (COMMAND_DIRECTORY / f"{command}.md").read_text(encoding="utf-8")
    assert parsed
    assert set(re.findall(r"^- `(--[\w-]+)", page, re.MULTILINE)) - {"--json"} == set(parsed)


def parse_page(path):
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def list_anchors(path):
    tokens = parse_page(path)
    headings = (tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open")
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_resolve():
    broken = []
    for page in PAGES:
        for token in (child for block in parse_page(page) for child in block.children or ()):
            link = token.attrs.get("href") or token.attrs.get("src")
            if link and "://" not in link:
                name, _, anchor = link.partition("#")
                path = page.parent / name if name else page
                if not path.exists() or (anchor and anchor not in list_anchors(path)):
                    broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []
