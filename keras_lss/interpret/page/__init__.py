"""The trace page: this folder's HTML, CSS and scripts, joined with a trace into one file."""

import json
from importlib import resources
from typing import Any

# They become one script, in this order, and so share their top-level names.
_SCRIPTS = (
    "trace",
    "text",
    "labels",
    "layout",
    "lines",
    "drawing",
    "details",
    "faults",
    "timeline",
    "search",
    "keys",
    "main",
)


def render(data: dict[str, Any]) -> str:
    """The page for `data`, which is what `trace_views.as_json` returns.

    It may also hold `attended` (node indices) and `attention` (whole percentages), both
    [iterations, heads, nodes, ranks]. The flags `arithmetic` and `sink` are true if missing.
    """
    # With no "<" in it, nothing that a user named can end the script element.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    page = _read("page.html").replace("/*STYLE*/", _read("page.css")).replace("/*SCRIPT*/", script)
    return page.replace("/*DATA*/", embedded)  # Last, since a name may look like a placeholder.


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
