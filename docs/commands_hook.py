"""A MkDocs hook that writes the reference of commands and flags, with Typer's own generator."""

import subprocess
import sys


def on_page_markdown(markdown: str, **_: object) -> str:
    if "<!-- commands -->" not in markdown:
        return markdown
    words = ["typer", "keras_lss.cli.app", "utils", "docs", "--name", "keras-lss"]
    return subprocess.check_output([sys.executable, "-m", *words, "--title", "Flags"], text=True)
