"""A Scorer gives `predict`'s rows, and with `add=` those of a store that was rebuilt with the new rows."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from distgnn import predict
from distgnn.errors import ConfigError, DataError
from distgnn.nn import aggregate_neighbors
from tests.scorer.runs import NODES, Case, Trained, assert_same_rows


class ByType(torch.nn.Module):
    """An own model without `forward_layer`, which reads types off node numbers, and degrees off its blocks."""

    def __init__(self, in_dim, out_dim, description):
        super().__init__()
        self.first, self.last = torch.nn.Linear(in_dim, 8), torch.nn.Linear(8, out_dim)
        self.ranges = description.node_types[0].ranges

    def forward(self, blocks, x):
        nodes = blocks[0].src_nodes
        is_first_type = sum((nodes >= start) & (nodes < stop) for start, stop in self.ranges)
        x = self.first(x) + is_first_type[:, None]
        for block in blocks:
            x = (aggregate_neighbors(block, x) + x[: block.num_dst] + block.degrees[: block.num_dst, None] / 9).tanh()
        return self.last(x)


LINK, EDGE = {"train.task": "link", "link.dim": 6}, {"train.task": "edge", "link.dim": 6}
SAGE, GCN = {"model.kind": "sage"}, {"model.kind": "gcn"}
CASES = {
    "two classes, features from edges": Case({"data.structural": True}, edges="amount"),
    "classes, undirected, weighted": Case(
        GCN | {"data.label": "tier", "data.undirected": True, "model.edge_weight": "amount", "data.structural": True},
        "age land tier",
        "amount",
    ),
    "labels, prob, half precision": Case(
        SAGE
        | {
            "data.label": "tags",
            "data.label_kind": "several",
            "sampler.prob": "amount",
            "train.feature_precision": "float16",
        },
        "age land tags",
        "amount",
    ),
    "number, summed repeats": Case(
        GCN | {"data.label": "loss", "data.repeats": "sum", "model.edge_weight": "count"}, "age land loss"
    ),
    "timed nodes at their own times": Case({}, "age land time label", "time amount"),
    "timed nodes, undirected": Case(GCN | {"data.undirected": True}, edges="time"),
    "own model, two kinds": Case({"data.bipartite": True}, edges="amount", two_kinds=True, model=ByType),
    "edges": Case(EDGE | {"data.relation": "kind"}, "age land", "amount kind label"),
    "timed edges": Case(EDGE, "age land", "time amount kind label"),
    "links": Case(LINK | SAGE | {"model.embeddings": 4}, None),
    "links, two kinds": Case(LINK | SAGE | {"data.bipartite": True}, "age land", two_kinds=True),
    "links by learned vectors": Case(LINK | {"model.kind": "lightgcn", "data.bipartite": True}, None, two_kinds=True),
    "triples": Case(LINK | {"data.relation": "kind"}, None, "kind"),
    "timed links": Case(LINK, None, "time"),
}


@pytest.fixture(scope="module", params=CASES)
def run(request, tmp_path_factory):
    return Trained(CASES[request.param], tmp_path_factory.mktemp("run"))


def pairs_of(edges):
    names = ["src", "kind", "dst"] if "kind" in edges.column_names else ["src", "dst"]
    return list(zip(*(edges[name].to_pylist() for name in names), strict=True))


def asked_and_expected(run, with_new):
    edges = pa.concat_tables([run.stored["edges"], run.new["edges"]][: 1 + with_new])
    if run.task == "node":
        return run.ids(with_new), run.predict(with_new, nodes=run.ids(with_new))
    if run.task == "link":
        return pairs_of(edges), run.predict(with_new, pairs=pairs_of(edges))
    expected = run.predict(with_new)
    return edges, expected.drop_columns(["time"]) if "time" in expected.column_names else expected


def test_scores_are_those_of_predict_whatever_else_is_in_the_call(run):
    asked, expected = asked_and_expected(run, with_new=False)
    assert_same_rows(run.scorer.score(asked), expected)
    assert_same_rows(run.scorer.score(asked[5:6]), expected[5:6])
    assert run.scorer.score([]).schema == expected.schema
    assert_same_rows(run.scorer.score(asked[5:6], fanouts=[2, 1]), run.scorer.score(asked, fanouts=[2, 1])[5:6])


def test_added_rows_give_the_scores_of_a_rebuilt_store_and_leave_no_trace(run):
    asked, expected = asked_and_expected(run, with_new=True)
    before = run.scorer.score(asked[:30])
    found = run.scorer.score(asked, add=run.new)
    assert_same_rows(found, expected)
    as_json = {name: rows.to_pylist() for name, rows in run.new.items()}
    for row in (3, len(asked) - 2):
        assert_same_rows(run.scorer.score(asked[row : row + 1], add=as_json), expected[row : row + 1])
    assert np.abs(found[:30].columns[-1].to_numpy() - before.columns[-1].to_numpy()).max() > 1e-4
    assert run.scorer.score(asked[:30]) == before


def test_every_task_has_reasons(run):
    asked = asked_and_expected(run, with_new=False)[0][:1]
    reasons = run.scorer.explain(asked, k=20)
    if run.task == "edge":  # only a Scorer takes an edge's own columns
        assert {"amount", "age"} <= set(reasons["reason"].to_pylist())
    elif run.task == "link":
        assert run.scorer.explain(asked) == run.predict(output="explanations", pairs=asked)
    assert reasons["effect_on"][0].as_py() in run.scorer.score(asked).column_names


def test_summed_undirected_edges_take_repeats_and_refuse_what_is_unclear(tmp_path):
    keys = GCN | {"data.repeats": "sum", "data.undirected": True, "model.edge_weight": "count"}
    run = Trained(Case(keys), tmp_path)
    with pytest.raises(DataError, match="swap its ends"):
        run.scorer.score(["u1"], add=run.new)
    run.new["edges"] = pa.concat_tables([run.new["edges"][:4], run.stored["edges"][:2]])
    assert_same_rows(run.scorer.score(run.ids(True), add=run.new), run.predict(True, nodes=run.ids(True)))


@pytest.mark.parametrize("keys", [LINK, EDGE], ids=["links", "edges"])
def test_timed_edges_that_were_held_out_at_random_count_from_their_own_times(keys, tmp_path):
    run = Trained(Case(keys | {"data.split": "random"}, None, "time" if keys is LINK else "time label"), tmp_path)
    pairs, anew = pairs_of(run.stored["edges"]), {"data.edges": str(tmp_path / "stored-edges.parquet")}
    assert_same_rows(run.scorer.score(pairs, at=50), predict(run.path, None, anew, pairs=pairs, at=50))


def test_the_best_links_are_those_of_predict(run):
    if run.task != "link":
        with pytest.raises(ConfigError, match="top_k"):
            run.scorer.top_k(["u1"])
        return

    def in_order(table):
        """Equal scores may come in either order."""
        return table.drop_columns("rank").sort_by([(name, "ascending") for name in table.column_names[:-2]])

    for sources, add in ((["u5", "u3"], None), (["u5", "new1", "u3"], run.new)):
        for at in (None, 60) if "time" in run.case.edges else (None,):
            expected = run.predict(add is not None, nodes=sources, top_k=NODES + 5, at=at)
            assert_same_rows(in_order(run.scorer.top_k(sources, NODES + 5, at, add)), in_order(expected))
    best = run.scorer.top_k("u5", k=1)
    assert best["score"][0].as_py() == max(run.scorer.top_k("u5", k=NODES)[: NODES // 2]["score"].to_pylist())
    assert set(run.scorer.top_k("u5", candidates=best["dst"][:1])["dst"].to_pylist()) == {best["dst"][0].as_py()}
