"""A MkDocs hook that writes the reference of flags, and of recipe keys, from the source."""

import json
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import griffe

ROOT = Path(__file__).parent.parent


def on_page_markdown(markdown: str, **_: object) -> str:
    if "<!-- commands -->" in markdown:  # Typer has its own generator.
        words = ["typer", "keras_lss.cli.app", "utils", "docs", "--name", "keras-lss"]
        command = [sys.executable, "-m", *words, "--title", "Flags"]
        return subprocess.check_output(command, text=True)
    if "<!-- keys of" not in markdown:
        return markdown
    package = griffe.load("keras_lss", search_paths=[ROOT])
    return re.sub(r"<!-- keys of (\S+) -->", lambda found: _keys(package, found[1]), markdown)


def _keys(package: griffe.Module, path: str) -> str:
    """A row for each key of one pydantic table, with its default and its docstring."""
    table, source = resolve_name(f"keras_lss.recipe.{path}"), package[f"recipe.{path}"]
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in table.model_fields.items():
        default = "None" if field.is_required() else f"`{json.dumps(field.default)}`"
        declared = (each.members[key] for each in (source, *source.mro()) if key in each.members)
        meaning = next((each.docstring.value for each in declared if each.docstring), "")
        rows.append(
            f"| `{key}` | {default.replace('`null`', 'Unset')} | {' '.join(meaning.split())} |"
        )
    return f"{source.docstring.value}\n\n" + "\n".join(rows)
