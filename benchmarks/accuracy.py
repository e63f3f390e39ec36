"""Test scores on public data over several seeds, beside PyG with the same model and recipe, and the papers.

Each score is that of the epoch with the best validation score. PyG gets the arrays of distgnn's store, so both sides
have the same features and split. `--defaults` runs tolokers and f1 with the data's keys alone.
"""

import statistics
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from distgnn import prepare, train
from distgnn.api.resolve import resolve_config


@dataclass(frozen=True)
class Case:
    title: str
    data: str
    config: str | None
    metric: str
    overrides: dict[str, Any] = field(default_factory=dict)
    with_pyg: bool = True
    published: str = ""


SAMPLED = {"sampler.fanouts": [3, 3]}
LABOR = SAMPLED | {"sampler.kind": "labor"}
FILES = {"cora": ["raw"], "tolokers": ["nodes.csv", "edges.csv.gz"]}
METRICS = {
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "mae": "MAE",
    "rmse": "RMSE",
    "mrr": "MRR",
    "recall@20": "Recall@20",
}
CASES = [
    Case("`cora_gcn`", "cora", "cora_gcn", "accuracy", published="81.5"),  # Kipf and Welling 2017
    Case("`cora_gat`", "cora", "cora_gat", "accuracy", published="83.0 ± 0.7"),  # Veličković et al. 2018
    Case("`cora_sage`", "cora", "cora_sage", "accuracy"),
    Case("`cora_sage`, neighbor sampling, fanouts 3, 3", "cora", "cora_sage", "accuracy", SAMPLED),
    Case("`cora_sage`, LABOR-0, fanouts 3, 3", "cora", "cora_sage", "accuracy", LABOR, with_pyg=False),
    Case("`tolokers_sage`", "tolokers", "tolokers_sage", "auroc", published="82.4 ± 0.4"),  # Platonov et al. 2023
    Case("`cora_link`", "cora", "cora_link", "auroc", with_pyg=False, published="91.0"),  # Kipf and Welling 2016
]

DNF, POSITION = {"data.target": "driver_dnf"}, {"data.target": "driver_position"}
FROZEN = {"data.test_until": "2010-01-01"}
# Published are the best that we know of on tolokers, and RelBench's GNN (Robinson et al. 2024).
WITH_DEFAULTS = [
    Case("Tolokers", "tolokers", None, "auroc", published="0.859"),
    Case("f1 `driver_dnf`", "f1", None, "auroc", DNF),
    Case("f1 `driver_dnf`, frozen", "f1", None, "auroc", DNF | FROZEN, published="0.726"),
    Case("f1 `driver_position`", "f1", None, "mae", POSITION),
    Case("f1 `driver_position`, frozen", "f1", None, "mae", POSITION | FROZEN, published="4.02"),
]
RATINGS = {"data.target": "ratings", "data.label": "rating", "data.label_kind": "number"}
# Published are GC-MC (van den Berg et al. 2017) and ConvE (Dettmers et al. 2018).
WITH_EMBEDDINGS = [
    Case("MovieLens 100K, rated movies", "ml100k", None, "recall@20", {"train.task": "link"}),
    Case("MovieLens 100K, ratings", "ml100k", None, "rmse", RATINGS, published="0.910"),
    Case("UMLS", "umls", None, "mrr", {"train.task": "link"}, published="0.94"),
]


def settings_of(case: Case, folder: Path, scratch: Path, threads: int) -> dict[str, Any]:
    tables = {"nodes": folder / "nodes.csv", "edges": folder / "edges.csv.gz", "label": "label", "undirected": True}
    movielens = {"tables": folder} if "data.target" in case.overrides else {"edges": folder / "ratings.csv.gz"}
    sources: dict[str, dict[str, Any]] = {
        "cora": {"path": folder},
        "tolokers": tables,
        "f1": {"tables": folder},
        "ml100k": {**movielens, "time": "none"},
        "umls": {"edges": folder / "triples.csv.gz"},
    }
    return {
        "data": sources[case.data] | {"cache": scratch / "stores"},
        "cluster": {"mode": "local", "trainer_cpus": threads},
        "eval.metric": case.metric,
        **case.overrides,
    }


def our_score(case: Case, settings: dict[str, Any], seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return train(case.config, settings | {"seed": seed, "run.dir": folder}).test[case.metric]


def export(case: Case, settings: dict[str, Any], file: Path) -> dict[str, Any]:
    """Write the case's data for `accuracy_pyg`, and return the sections of its config that make the recipe."""
    store = prepare(case.config, settings)
    dst = np.repeat(np.arange(store.graph.num_nodes), np.diff(store.graph.indptr))
    arrays: dict[str, Any] = {"x": store.features, "y": store.labels, **store.splits}
    np.savez(file, edge_index=np.stack([store.graph.indices, dst]), **arrays)
    config = asdict(resolve_config(case.config, settings)[0])
    return {section: config[section] for section in ("model", "sampler", "train", "optim", "eval")}


def summarise(label: str, scores: list[float]) -> str:
    percents = [100 * score for score in scores]
    print(f"{label}:", *(f"{percent:.1f}" for percent in percents), file=sys.stderr, flush=True)
    return f"{statistics.mean(percents):.1f} ± {statistics.stdev(percents):.1f}"


def row_of(case: Case, folder: Path, scratch: Path, pyg: str | None, seeds: list[int], threads: int) -> list[str]:
    settings, theirs = settings_of(case, folder, scratch, threads), ""
    ours = summarise(f"{case.title}, distgnn", [our_score(case, settings, seed) for seed in seeds])
    if pyg and case.with_pyg:
        file = scratch / "data.npz"
        recipe = export(case, settings, file)
        scores = harness.measure(
            pyg, "benchmarks.accuracy_pyg:scores", file, recipe, seeds, threads=threads, tuned=True
        )
        theirs = summarise(f"{case.title}, PyG", scores)
    return [case.title, METRICS[case.metric], ours, theirs, case.published]


def row_with_defaults(case: Case, folder: Path, scratch: Path, seeds: list[int], threads: int) -> list[str]:
    settings = settings_of(case, folder, scratch, threads) | {"eval.metric": None}
    scores, seconds = [], []
    for seed in seeds:
        started = time.perf_counter()
        scores.append(our_score(case, settings, seed))
        seconds.append(time.perf_counter() - started)
    print(f"{case.title}:", *(f"{score:.4f}" for score in scores), file=sys.stderr, flush=True)
    ours = f"{statistics.mean(scores):.3f} ± {statistics.stdev(scores):.3f}"
    return [case.title, METRICS[case.metric], ours, f"{max(seconds):.0f} s", case.published]


def print_defaults(cases: list[Case], data: Path, seeds: list[int], threads: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row_with_defaults(case, data / case.data, Path(scratch), seeds, threads) for case in cases]
    harness.print_table(["Data", "Test score", "distgnn", "Longest run", "Published"], rows)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("cora", type=Path, nargs="?", help="Cora in OGB's raw layout, to run its rows without --data")
    parser.add_argument("--seeds", type=int, default=5, help="how many seeds, counted from 0")
    parser.add_argument("--defaults", action="store_true", help="run only the rows that give no model or training key")
    parser.add_argument("--embeddings", action="store_true", help="run only the defaults on ml100k/ and umls/")
    options = parser.parse_args()
    if options.data is None and (options.cora is None or options.defaults or options.embeddings):
        parser.error("--data is needed: docs/benchmarks.md says what it holds")
    if options.seeds < 2:
        parser.error("--seeds must be at least 2, to give a standard deviation")
    if options.defaults or options.embeddings:
        cases = WITH_EMBEDDINGS if options.embeddings else WITH_DEFAULTS
        print_defaults(cases, options.data.absolute(), list(range(options.seeds)), options.threads)
        return
    folders = {"cora": options.cora} if options.cora else {name: options.data / name for name in FILES}
    for path in (folder / file for name, folder in folders.items() for file in FILES[name]):
        if not path.exists():
            parser.error(f"{path} is missing: docs/benchmarks.md says what --data holds")
    seeds = list(range(options.seeds))
    with tempfile.TemporaryDirectory() as scratch:
        rest = Path(scratch), options.pyg, seeds, options.threads
        rows = [row_of(case, folders[case.data].absolute(), *rest) for case in CASES if case.data in folders]
    harness.print_table(["Run", "Test score, %", "distgnn", "PyG", "Published"], rows)


if __name__ == "__main__":
    main()
