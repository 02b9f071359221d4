"""Puts a page's markup, scripts and data into one file. Data is shown only by scripts, and only ever as text."""

import html
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def build_page(title: str, body: Sequence[str], scripts: Sequence[str], data: object) -> str:
    """`body` and `scripts` name files of this folder."""
    from plotly.offline import get_plotlyjs  # slow to load

    return Template(_asset("page.html")).substitute(
        title=html.escape(title),
        style=_asset("page.css"),
        body="".join(map(_asset, body)),
        # Without "<", no name can end the script element.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
        scripts="\n".join(map(_asset, ["page.js", *scripts])),
    )


def framed(page: str) -> str:
    """For a notebook, whose own page must stay out of the report's reach."""
    style = "width:100%;height:900px;border:0"
    return f'<iframe sandbox="allow-scripts allow-downloads" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
