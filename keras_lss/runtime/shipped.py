"""Find recipes and models by path, or by the name under which they ship."""

from itertools import takewhile
from os import PathLike
from pathlib import Path

from keras_lss.errors import InputError

DEFAULT_MODEL = "ds_ec"
PROVABLE_MODEL = "provable"
BOOLEAN_MODEL = "boolean"
MODEL_FILE = "model.keras"


def _folder(name: str) -> Path:
    """A wheel carries `recipes` and `saved_models` inside the package; a checkout, beside it."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def shipped_recipes() -> dict[str, Path]:
    folder = _folder("recipes")
    files = [*sorted(folder.glob("*.toml")), *sorted(folder.glob("*/*.toml"))]
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def shipped_models() -> dict[str, Path]:
    folder = _folder("saved_models")
    files = [*sorted(folder.glob(f"*/{MODEL_FILE}")), *sorted(folder.glob(f"*/*/{MODEL_FILE}"))]
    return {file.parent.relative_to(folder).as_posix(): file for file in files}


def description(recipe: Path) -> str:
    """The first sentence of the comment that a shipped recipe begins with."""
    lines = takewhile(lambda line: line.startswith("#"), recipe.read_text("utf-8").splitlines())
    return " ".join(line.lstrip("# ") for line in lines).partition(". ")[0].removesuffix(".")


def recipe_name(source: str | Path) -> str:
    """For folders and tables: the file's stem, but `paper-ds` for `paper/ds`."""
    path = Path(source)
    nested = f"{path.parent.name}/{path.stem}"
    return nested.replace("/", "-") if nested in shipped_recipes() else path.stem


def find_recipe(source: str | Path) -> Path:
    path = Path(source)
    if path.exists() and not path.is_dir():
        return path
    shipped = shipped_recipes()
    if str(source) in shipped:
        return shipped[str(source)]
    raise InputError(f"{source}: no such recipe file; shipped recipes: {', '.join(shipped)}")


def find_model(source: str | Path) -> Path:
    """A shipped name wins over a folder of that name, which `./name` still reaches."""
    shipped = shipped_models()
    if isinstance(source, str) and source in shipped:
        return shipped[source]
    if not isinstance(source, str | PathLike):
        raise InputError(f"a model is named by a string or a path, not {type(source).__name__}")
    path = Path(source)
    if path.is_dir():
        if not (path / MODEL_FILE).is_file():
            raise InputError(f"{source}: holds no {MODEL_FILE}; has its run finished?")
        return path / MODEL_FILE
    if not path.exists():
        raise InputError(f"{source}: no such model; shipped models: {', '.join(shipped)}")
    return path
