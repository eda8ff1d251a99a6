"""Edited copies of a saved audit, for the commands that only read audits."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from markdown_it import MarkdownIt

import gausslock

FIXTURES = Path(__file__).with_name("fixtures")
FORMAT_1_AUDIT = gausslock.load_audit(FIXTURES / "release_0_2_0")
# A quick audit of a lock against dishes. Only its black-box and informed tiers are broken.
AUDIT = gausslock.load_audit(FIXTURES / "audit_format_2")
MARKUP = "=1+1 <b>x</b> | [a](http://b) `c` $d$ *e* \\input{f} 50% #g\n---\nh: i"
MARKUP_AS_TEXT = " ".join(MARKUP.split())


def save_audit(directory, result=AUDIT, **changes):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "audit.json").write_text(json.dumps(asdict(replace(result, **changes))))
    return directory


def replace_tier(name, result=AUDIT, **changes):
    return result.tiers | {name: replace(result.tiers[name], **changes)}


def parse_markdown(text):
    """Return the plain text of each paragraph, heading and cell, and the kinds of inline markup."""
    tokens = MarkdownIt().enable("table").parse(text)
    blocks = [token.children for token in tokens if token.type == "inline"]
    texts = [
        "".join(child.content or " " * (child.type == "softbreak") for child in b) for b in blocks
    ]
    return texts, [
        child.type for block in blocks for child in block if child.type not in ("text", "softbreak")
    ]
