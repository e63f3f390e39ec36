"""Time and peak memory of importing generated CSV tables with string ids.

The tables are written once, and kept in --folder. Ids are 13 characters in no order, targets are skewed, and each
edge has an amount, which becomes edge data and node features. The store goes to a temporary folder beside them.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import harness
from distgnn.graph import Store
from distgnn.graph.arrays import slices

FIGURES = ("Time", "CPU time", "Peak memory")
PLAIN = pyarrow.csv.WriteOptions(quoting_style="none")


def write_tables(place: str, nodes: int, edges: int) -> None:
    folder, rng = Path(place), np.random.default_rng(0)
    ids = pa.array([f"acct-{row * 2654435761 % 2**32:08x}" for row in range(nodes)])
    columns = {f"f{i}": rng.normal(size=nodes).round(4) for i in range(8)}
    columns |= {"country": np.array(["de", "fr", "us", "jp"])[rng.integers(0, 4, nodes)]}
    folder.mkdir(parents=True, exist_ok=True)
    pyarrow.csv.write_csv(
        pa.table({"id": ids, **columns, "label": rng.random(nodes) < 0.05}), folder / "nodes.csv", PLAIN
    )
    schema = pa.schema({"src": pa.string(), "dst": pa.string(), "amount": pa.float64()})
    with pyarrow.csv.CSVWriter(folder / "edges.partial", schema, write_options=PLAIN) as writer:
        for part in slices(edges):
            count = part.stop - part.start
            src, dst = rng.integers(0, nodes, count), (nodes * rng.random(count) ** 2).astype(np.int64)
            writer.write(pa.table([ids.take(src), ids.take(dst), rng.lognormal(3, 1, count).round(2)], schema=schema))
    (folder / "edges.partial").rename(folder / "edges.csv")


def timed_import(keys: list[str]) -> tuple[Store, list[str]]:
    """Run `distgnn prepare` in a process of its own, and return its store and its FIGURES."""
    command, started = [sys.executable, "-m", "distgnn", "prepare", *keys], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        _, status, usage = os.wait4(process.pid, 0)
        seconds, printed = time.perf_counter() - started, process.communicate()[0]
    if status:
        sys.exit("the import failed")
    figures = [f"{seconds:.0f} s", f"{usage.ru_utime + usage.ru_stime:.0f} s", f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"]
    return Store.open(printed.strip()), figures


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--nodes", type=int, default=5_000_000)
    parser.add_argument("--edges", type=int, default=100_000_000)
    options, settings = parser.parse_known_args()
    folder = options.folder.absolute() / f"tables-{options.nodes}-{options.edges}"
    if not (folder / "edges.csv").exists():
        harness.measure(None, "benchmarks.tables:write_tables", folder, options.nodes, options.edges, threads=1)

    with tempfile.TemporaryDirectory(dir=options.folder) as cache:
        keys = [f"data.{name}={folder / name}.csv" for name in ("nodes", "edges")] + ["data.label=label", *settings]
        store, figures = timed_import([*keys, f"data.cache={cache}"])
    harness.print_machine()
    gigabytes = (folder / "edges.csv").stat().st_size / 1e9
    harness.print_table(
        ["Nodes", "Edges", "edges.csv", *FIGURES],
        [[f"{store.num_rows:,}", f"{store.num_edges:,}", f"{gigabytes:.1f} GB", *figures]],
    )


if __name__ == "__main__":
    main()
