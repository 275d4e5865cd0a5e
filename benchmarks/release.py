"""Time and memory beside another checkout, such as the last release, under the backend that is set.

    python benchmarks/release.py OTHER_CHECKOUT [RECIPE…]

Both checkouts train the other's recipe, cut to a twentieth of its steps, and solve with its shipped
model. Each does so twice, and the second time counts, since JAX then has its programs compiled.
Times are CPU times of the whole command.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

from measuring import Finished, command

OURS = Path(__file__).resolve().parent.parent
SHARE = 20
SOLVED = {
    "ds_ec": (128, 256),
    "maze": (63, 64),
    "chomsky/parity_check": (120, 64),
}  # Size and count.


def second_time(root: Path, *arguments: object) -> Finished:
    with tempfile.TemporaryDirectory() as scratch:
        environment = {"PYTHONPATH": str(root), "JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for attempt in range(2):
            out = ("--out", f"{scratch}/{attempt}") if arguments[0] == "train" else ()
            done = command(*arguments, *out, environment=environment)
    return done


def report(title: str, other: Path, *arguments: object) -> None:
    ours, theirs = (second_time(root, *arguments) for root in (OURS, other))
    print(
        f"{title}: {ours.cpu_seconds:.1f} s against {theirs.cpu_seconds:.1f} s "
        f"({ours.cpu_seconds / theirs.cpu_seconds:.2f}×), {ours.megabytes:.0f} MB against "
        f"{theirs.megabytes:.0f} MB ({ours.megabytes / theirs.megabytes:.2f}×)",
        flush=True,
    )


def main(other: Path, names: list[str]) -> None:
    for name in names or SOLVED:
        recipe = other / "saved_models" / name / "recipe.toml"
        stages = tomllib.loads(recipe.read_text())["stages"]
        shorter = [
            f"--set=stages.{key}.steps={stage['steps'] // SHARE}" for key, stage in stages.items()
        ]
        report(f"train {name}", other, "train", recipe, *shorter, "--set=validation.sizes=[]")
        size, count = SOLVED.get(name, (32, 64))
        report(f"eval {name}", other, "eval", "--model", name, "--sizes", size, "--count", count)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
