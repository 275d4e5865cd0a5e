"""Keep a user's text, such as the name of a recipe, plain text inside a table."""

import re

# An underscore between two letters or digits, as in ds_ec, marks nothing.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def spreadsheet_text(cell: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula. Pass only text, not numbers."""
    formula = cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell


def markdown_text(cell: str) -> str:
    """A cell of a Markdown table, on one line and free of markup."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(cell.splitlines())).translate(_ENTITIES)
