"""The `keras-lss` command. It turns flags into calls of the library, and prints what they give."""

from keras_lss.cli import process


def main() -> None:
    process.take_over()  # Before the slow imports, so that Ctrl-C is quiet there too.
    from keras_lss.cli.app import app

    process.run(lambda: app(prog_name="keras-lss"))
