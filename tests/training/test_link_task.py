import sys
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from distgnn.errors import ConfigError
from distgnn.graph import Seeds
from distgnn.nn.link_decoders import RotationDecoder
from distgnn.sampling.link_config import LOSSES, LinkConfig
from distgnn.training.tasks import link_scoring
from distgnn.training.tasks.link_negatives import Negatives
from distgnn.training.tasks.links import Links
from distgnn.training.tasks.task import Options, finished
from tests.link_support import both_ways, distinct_edges, outline
from tests.training import tasks

NODES, DIM = 200, 3
RNG = np.random.default_rng(0)
EMBEDDINGS = RNG.normal(size=(NODES, DIM))
VALID = distinct_edges(100, 70)
TARGETS, PAIRS = RNG.integers(100, NODES, (70, 25)), RNG.integers(100, NODES, (190, 2))


def links(metric="auroc", dim=DIM, decoder="dot", **options):
    return Links(metric=metric, link=LinkConfig(dim=dim, decoder=decoder, **options))


@pytest.fixture(scope="module")
def evaluator():
    # Without "outdated", importing ogb does not ask PyPI for updates. The other two would load PyG and DGL.
    blocked = ("outdated", "ogb.linkproppred.dataset_pyg", "ogb.linkproppred.dataset_dgl")
    with pytest.MonkeyPatch.context() as patch:
        for module in blocked:
            patch.setitem(sys.modules, module, None)
        from ogb.linkproppred import Evaluator
    return Evaluator


def dots(src, dst):
    return (EMBEDDINGS[src] * EMBEDDINGS[dst]).sum(-1)


def ranked_by_ogb(evaluator, metric, negative):
    scores = {"y_pred_pos": torch.from_numpy(dots(*VALID.T)), "y_pred_neg": torch.from_numpy(negative)}
    return evaluator("ogbl-citation2").eval(scores)[f"{metric}_list"].mean().item()


def score(metric, embeddings=EMBEDDINGS, **negatives):
    task, store = links(metric), outline([], NODES, valid=VALID, **negatives)
    model = tasks.TableModel(embeddings, task.scored_nodes(store, ["valid"]), task.build_head())
    with mock.patch.object(link_scoring, "PART", 300):
        scores = finished(task.score(model, store, ["valid"], every_metric=False)).scores
    assert model.most_rows * DIM <= 300
    return scores["valid"][metric]


@pytest.mark.parametrize("metric", ["mrr", "hits@1", "hits@3", "hits@10"])
def test_scores_against_own_negatives_equal_ogbs(evaluator, metric):
    expected = ranked_by_ogb(evaluator, metric, dots(VALID[:, :1], TARGETS))
    assert score(metric, negatives=TARGETS) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("name", "metric"), [("ddi", "hits@20"), ("collab", "hits@50"), ("ppa", "hits@100")])
def test_hits_against_shared_negatives_equal_ogbs(evaluator, name, metric):
    expected = evaluator(f"ogbl-{name}").eval({"y_pred_pos": dots(*VALID.T), "y_pred_neg": dots(*PAIRS.T)})[metric]
    assert score(metric, negative_pairs=PAIRS) == pytest.approx(expected, rel=1e-12)


def test_mrr_against_shared_negatives_ranks_each_edge_among_all_of_them(evaluator):
    expected = ranked_by_ogb(evaluator, "mrr", np.tile(dots(*PAIRS.T), (len(VALID), 1)))
    assert score("mrr", negative_pairs=PAIRS) == pytest.approx(expected, rel=1e-6)


def test_auc_equals_scikit_learns():
    whole = EMBEDDINGS.round()  # so that many scores tie
    for given, (src, dst), rounding in (
        ({"negative_pairs": PAIRS}, PAIRS.T, 1e-6),  # torchmetrics computes in float32
        ({"negatives": TARGETS}, (VALID[:, :1], TARGETS), 1e-12),
    ):
        positive, negative = (whole[VALID[:, 0]] * whole[VALID[:, 1]]).sum(-1), (whole[src] * whole[dst]).sum(-1)
        expected = roc_auc_score(np.arange(70 + negative.size) < 70, [*positive, *negative.ravel()])
        assert score("auroc", whole, **given) == pytest.approx(expected, rel=rounding)


@pytest.mark.parametrize(("given", "count"), [({"negative_pairs": PAIRS}, 190), ({"negatives": TARGETS}, 25)])
def test_a_model_that_scores_all_pairs_alike_gets_the_metric_of_guessing(given, count):
    ranks, store = np.arange(1, count + 2), outline([], NODES, valid=VALID, **given)
    for metric, expected in {"auroc": 0.5, "mrr": np.mean(1 / ranks), "hits@20": np.mean(ranks <= 20)}.items():
        assert score(metric, np.ones((NODES, DIM)), **given) == pytest.approx(expected)
        assert links(metric).guessing(store, "valid") == pytest.approx(expected)


def test_a_tie_counts_as_the_mean_of_the_ranks_that_it_spans():
    store = outline([], 6, valid=[[0, 1]], negatives=np.array([[2, 3, 4, 5]]))
    found = tasks.scored(links("hits@2", dim=1), store, np.array([[1.0], [5], [9], [5], [5], [0]]), ["valid"])
    expected = {"hits@2": 1 / 3, "auroc": 0.5, "mrr": (1 / 2 + 1 / 3 + 1 / 4) / 3, "hits@1": 0}
    assert found.scores["valid"] == pytest.approx(expected)
    assert list(found.scores["valid"]) == list(expected)


def test_a_metric_that_links_cannot_have_is_refused():
    store = outline([], NODES, valid=VALID, negatives=TARGETS)
    links("hits@24").check(store)
    links("hits@25", eval_negatives=26).check(store)
    with pytest.raises(ConfigError, match="needs more than 25 negatives, and a valid edge has 25"):
        links("hits@25").check(store)
    with pytest.raises(ConfigError, match="auroc, mrr, hits@K, recall@K, ndcg@K for link prediction"):
        links("f1").check(store)


def test_long_scoring_pauses_with_notes_on_its_progress(monkeypatch):
    monkeypatch.setattr(link_scoring, "PART", 25 * DIM)
    monkeypatch.setattr(link_scoring, "PARTS_PER_NOTE", 35)
    task, store = links("mrr"), outline([], NODES, valid=VALID, negatives=TARGETS)
    notes = list(task.score(tasks.TableModel(EMBEDDINGS, np.arange(NODES), task.build_head()), store, ["valid"], False))
    assert notes == ["valid negatives, 50%", "valid negatives, 100%"]


@pytest.mark.parametrize("undirected", [False, True])
def test_drawn_negatives_are_uniform_over_the_nodes_that_no_split_links_the_src_to(undirected):
    edges = np.concatenate([distinct_edges(11, 30), [[11, node] for node in range(11)]])  # node 11 has none left
    valid = edges[[*range(20, 26), 30]]
    store = outline([*edges[:20], *edges[31:]], 12, undirected, valid=valid, test=edges[26:30])
    known = both_ways(edges) if undirected else set(map(tuple, edges.tolist()))
    ((rows, targets),) = Negatives(store, "valid", 2000).own(10**6)
    assert rows.tolist() == list(range(6))
    for src, drawn in zip(valid[rows, 0], targets, strict=True):
        nodes, counts = np.unique(drawn, return_counts=True)
        assert nodes.tolist() == [dst for dst in range(12) if dst != src and (src, dst) not in known]
        assert counts == pytest.approx(2000 / len(nodes), rel=0.25)


def test_only_a_graph_with_one_way_edges_gets_the_directed_decoder():
    def decoder(edges, undirected=False, **options):
        return Links.fit(outline(edges, NODES, undirected), Options(link=LinkConfig(**options))).link.decoder

    mutual = sorted(both_ways(VALID))
    assert decoder(VALID) == decoder(mutual[1:]) == "complex"
    assert decoder(mutual) == decoder(VALID, undirected=True) == decoder(VALID, decoder="dot") == "dot"


@pytest.mark.parametrize("dim", [1, 4, 5])
def test_the_complex_decoder_is_complex_multiplication(dim):
    decoder, half = RotationDecoder(dim).double(), dim // 2
    src, dst = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 6, dim)))
    left, right = (torch.complex(x[:, :half], x[:, half : 2 * half]) for x in (src, dst))
    expected = (left * torch.complex(*decoder.relation) * right.conj()).real.sum(1) + (src * dst)[:, 2 * half :].sum(1)
    torch.testing.assert_close(decoder(src, dst), expected)
    torch.testing.assert_close(decoder.all_pairs(decoder.queries(src), dst).diagonal(), expected)


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_equals_torchs(name):
    outputs = torch.from_numpy(np.random.default_rng(1).normal(size=(5, 6, DIM)))
    scores = torch.einsum("nd,nkd->nk", outputs[:, 0], outputs[:, 1:])
    positive, negative = scores[:, :1].expand(5, 4), scores[:, 1:]
    one, bce = torch.ones_like(negative), functional.binary_cross_entropy_with_logits
    expected = {
        "bce": bce(positive, one) + bce(negative, 1 - one),
        "bpr": bce(positive - negative, one),
        "margin": functional.margin_ranking_loss(positive, negative, one, margin=1.0),
        "softmax": functional.cross_entropy(scores, torch.zeros(5, dtype=torch.long)),
    }[name]
    total, count = tasks.summed_loss(links(negatives=4, loss=name), outputs.flatten(0, 1), Seeds(np.zeros((5, 6), int)))
    torch.testing.assert_close(total / count, expected)


def test_an_own_loss_gives_one_loss_per_edge():
    def loss_with(own):
        outputs = torch.tensor([[1.0], [2], [3], [4], [5], [6]])
        return tasks.summed_loss(links(dim=1), outputs, Seeds(np.zeros((2, 3), int)), own)

    assert loss_with(lambda positive, negative: positive - 10 * negative[:, 0]) == (2 - 30 + 20 - 240, 2)
    with pytest.raises(ConfigError, match=r"returned shape \[\], .* a tensor of shape \[2\]"):
        loss_with(lambda positive, negative: positive.mean())
