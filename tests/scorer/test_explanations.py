"""On generated data where one known column or neighbour decides each label, that one comes first."""

import numpy as np
import pytest

from distgnn import Scorer, train
from tests.scorer.runs import QUICK
from tests.timed_support import write

COUNT, NEIGHBORS, EXPLAINED = 900, 5, 30
IDS = np.array([f"n{i}" for i in range(COUNT)])
KEYS = QUICK | {
    "model.hidden": 32,
    "sampler.fanouts": [8, 2],
    "train.epochs": 15,
    "eval.every": 15,
    "optim.lr": 0.01,
    "train.batch_size": 128,
}
MODELS = {"default": {}, "sage": {"model.kind": "sage", "model.dropout": 0.1}}


def noise(rng, width=4):
    return {"id": IDS, "land": rng.choice(["de", "fr", "se"], COUNT)} | {
        f"x{i}": rng.normal(size=COUNT) for i in range(width)
    }


def into_each(rng, sources):
    """Edges into each node from `NEIGHBORS` of the sources."""
    return {"src": IDS[rng.choice(sources, NEIGHBORS * COUNT)], "dst": np.tile(IDS, NEIGHBORS)}


def by_column(rng, width=4, margin=0.1):
    risk = rng.choice([-1, 1], COUNT) * rng.uniform(margin, 2, COUNT)
    label = (risk > 0) != (rng.random(COUNT) < 0.02)  # or the column would be taken for a copy of the label
    nodes = noise(rng, width) | {"Own Risk": risk, "label": np.where(label, "yes", "no")}
    return nodes, into_each(rng, COUNT), np.full(COUNT, "Own Risk"), risk > 0


def by_wide_column(rng):
    """Among too many to try each. Nearer the boundary, a model with so many columns and so few rows goes by noise."""
    return by_column(rng, width=50, margin=0.6)


def by_marked_neighbor(rng):
    """Each node has one neighbour who is a boss, and takes on that one's mood."""
    bosses, mood = np.arange(COUNT // 5), rng.choice([-1.0, 1.0], COUNT)
    edges, own = into_each(rng, np.arange(len(bosses), COUNT)), rng.choice(bosses, COUNT)
    edges["src"][:COUNT] = IDS[own]
    nodes = noise(rng) | {"role": np.where(np.arange(COUNT) < len(bosses), "boss", "staff"), "mood": mood}
    return nodes | {"label": np.where(mood[own] > 0, "yes", "no")}, edges, IDS[own], mood[own] > 0


def by_related_neighbor(rng):
    """The same, where only the edge's relation tells who the boss is."""
    mood, edges = rng.choice([-1.0, 1.0], COUNT), into_each(rng, COUNT)
    own = np.array([int(name[1:]) for name in edges["src"][:COUNT]])
    edges["relation"] = np.where(np.arange(NEIGHBORS * COUNT) < COUNT, "leads", "knows")
    return noise(rng) | {"mood": mood, "label": np.where(mood[own] > 0, "yes", "no")}, edges, IDS[own], mood[own] > 0


def scorer_for(folder, nodes, edges, keys):
    files = {"data.nodes": write(folder / "nodes.parquet", nodes), "data.edges": write(folder / "edges.parquet", edges)}
    places = {"run.dir": str(folder / "run"), "data.cache": str(folder / "cache")}
    result = train(None, KEYS | files | places | ({"data.relation": "relation"} if "relation" in edges else {}) | keys)
    return Scorer(result.run_dir)


@pytest.mark.parametrize(
    ("generate", "model"),
    [(by_column, "default"), (by_wide_column, "sage"), (by_marked_neighbor, "default"), (by_related_neighbor, "sage")],
)
def test_what_decides_a_label_comes_first_with_its_sign(tmp_path, generate, model):
    nodes, edges, deciders, is_positive = generate(np.random.default_rng(0))
    table = scorer_for(tmp_path, nodes, edges, MODELS[model]).explain(IDS[-EXPLAINED:])
    assert set(table["effect_on"].to_pylist()) == {"score_yes"}
    firsts = {row["id"]: (row["reason"], row["effect"] > 0) for row in reversed(table.to_pylist())}
    right = [firsts[IDS[node]] == (deciders[node], is_positive[node]) for node in range(COUNT - EXPLAINED, COUNT)]
    assert np.mean(right) >= 0.9
