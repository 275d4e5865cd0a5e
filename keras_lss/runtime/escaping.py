"""Keep a user's text, such as the name of a recipe, plain text inside a table."""

import re

from keras_lss.errors import terminal_text

# An underscore between two letters or digits, as in ds_ec, marks nothing.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def spreadsheet_text(cell: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula, free of control codes. Pass only text."""
    cell = terminal_text(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def markdown_text(cell: str) -> str:
    """A cell of a Markdown table, on one line and free of markup and control codes."""
    line = terminal_text(" ".join(cell.splitlines()))
    return _MARKUP.sub(r"\\\g<0>", line).translate(_ENTITIES)
