"""Render an HTML or Markdown template. Every value put into it is escaped."""

import base64
import io

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from gausslock.report.tables import format_percent
from gausslock.report.text_formats import escape_markdown


def render_template(name: str, /, **values: object) -> str:
    is_markdown = name.endswith(".md.jinja")
    environment = Environment(
        loader=PackageLoader("gausslock.report", "."),
        autoescape=not is_markdown,
        finalize=_escape_markdown_value if is_markdown else None,
        keep_trailing_newline=is_markdown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": format_percent,
        "db": "{:.2f}".format,
        "png": _encode_data_url,
    }
    return environment.get_template(name).render(values)


def _escape_markdown_value(value: object) -> str:
    """A value that the `safe` filter has marked is already Markdown."""
    return str(value) if hasattr(value, "__html__") else escape_markdown(str(value))


def _encode_data_url(image: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
