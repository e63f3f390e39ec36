"""Rerun benchmarks, and write their tables into docs/benchmarks.md and the headline figures into the README.

    python -m benchmarks --dgl PYTHON --pyg PYTHON --data FOLDER     # all of them, which takes hours
    python -m benchmarks step link --dgl PYTHON --pyg PYTHON

A page asks for a table with a pair of comments, the first of which names the command: see pages.py.
"""

import os
import subprocess
import sys

from benchmarks import harness, headline, pages, ranges

# What a benchmark's table would be incomplete without.
NEEDS = {
    **dict.fromkeys(("step", "link", "sampling", "ops"), ("dgl", "pyg")),
    **dict.fromkeys(("inference", "timed_sampling", "shop"), ("pyg",)),
    "accuracy": ("pyg", "data"),
    "lightgcn": ("pyg",),
    "partition": ("data",),
}


def output_of(command: str, shared: list[str]) -> str:
    print(f"== {command}", file=sys.stderr)
    module, *own = command.split()
    environment = os.environ | {"PYTHONUTF8": "1"}
    output = subprocess.check_output([sys.executable, "-m", module, *shared, *own], text=True, env=environment)
    print(output, flush=True)
    return output


def main() -> None:
    slots, parser = pages.slots(), harness.parser(__doc__)
    known = sorted({slot.name for slot in slots})
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; all of them if none is given")
    options = vars(parser.parse_args())
    names = options.pop("names") or known
    for name in names:
        if name not in known:
            parser.error(f"there is no benchmark {name}; choose from {', '.join(known)}")
        if missing := [f"--{option}" for option in NEEDS.get(name, ()) if options[option] is None]:
            parser.error(f"{name} needs {' and '.join(missing)}; give that, or name the other benchmarks")
    shared, failed = [f"--{option}={value}" for option, value in options.items() if value is not None], []
    for slot in (slot for name in names for slot in slots if slot.name == name):
        try:
            slot.write(ranges.merge([output_of(slot.command, shared) for _ in range(slot.runs)]))
        except subprocess.CalledProcessError:
            failed.append(slot.command)
    headline.write()
    if failed:
        sys.exit(f"error: these failed, and their tables are as they were: {', '.join(failed)}")


if __name__ == "__main__":
    main()
