"""Searches and metrics over all candidates, against sorts of all pairs."""

from itertools import permutations

import numpy as np
import pytest
import torch

from distgnn.data.prepare import prepare_store
from distgnn.nn.link_decoders import DistMultDecoder, DotDecoder, MLPDecoder
from distgnn.training.group import Group
from distgnn.training.tasks import link_ranking, link_search
from distgnn.training.tasks.known_links import Sources, Targets, graph_edges, targets_of
from distgnn.training.tasks.link_ranking import FilteredRanks, Lists
from distgnn.training.tasks.link_search import Ranker, search_alone
from distgnn.training.tasks.searches import Search
from distgnn.training.tasks.task import finished
from tests.data.tables import config_of

RNG = np.random.default_rng(0)


def store_of(folder, header, rows, **keys):
    text = "".join(f"{','.join(map(str, row))}\n" for row in [header.split(","), *rows])
    return prepare_store(config_of(folder, None, text, cache=str(folder), **keys), "link")


def with_splits(edges):
    return [(*edge, ("train", "train", "valid", "test")[i % 4]) for i, edge in enumerate(RNG.permutation(edges))]


@pytest.fixture(scope="module")
def purchases(tmp_path_factory):
    """User 0 has bought all items but two, and user 9 has no test edge."""
    edges = np.unique(RNG.integers([1, 0], [9, 7], (45, 2)), axis=0)
    rows = [*with_splits(edges), *((0, item, "train") for item in range(5)), (0, 5, "test"), (9, 6, "train")]
    return store_of(tmp_path_factory.mktemp("purchases"), "user,item,split", rows)


@pytest.fixture(scope="module")
def triples(tmp_path_factory):
    edges = np.unique(RNG.integers([12, 3, 12], size=(150, 3)), axis=0)
    return store_of(tmp_path_factory.mktemp("triples"), "head,relation,tail,split", with_splits(edges))


def measured(metrics, names, table, decoder=None):
    return finished(metrics.measure(names, Ranker(decoder or DotDecoder(), lambda nodes: table[nodes], Group())))


@pytest.mark.parametrize("tile", [300, 1 << 16])
@pytest.mark.parametrize("mlp", [False, True])
@pytest.mark.parametrize("k", [1, 4, 10**12])
def test_the_best_links_are_those_of_a_sort_of_all_pairs(monkeypatch, tile, mlp, k):
    monkeypatch.setattr(link_search, "TILE", tile)
    monkeypatch.setattr(link_search, "GROUP", 3)
    torch.manual_seed(0)
    decoder, table = (MLPDecoder(4, 2) if mlp else DotDecoder()).double(), torch.randn(90, 4, dtype=torch.float64)
    nodes, candidates, is_banned = RNG.permutation(90)[:20], np.arange(10, 90), RNG.random((20, 90)) < 0.3
    search = Search(Sources(nodes, np.zeros(20, int)), candidates, Targets(*np.nonzero(is_banned)))
    best = search_alone(search, k, decoder, lambda some: table.numpy()[some])
    scores = np.where(is_banned, -np.inf, decoder(table[nodes, None], table).detach())
    np.testing.assert_allclose(best.scores, -np.sort(-scores[:, candidates])[:, :k])
    np.testing.assert_allclose(best.scores, np.take_along_axis(scores, best.nodes, 1))


def list_twin(store, split, table, k):
    """Each user's recall and NDCG, as the mean over all orders of the items that do not contradict their scores."""
    edges, found = store.splits[split], []
    known = np.concatenate([store.splits[name] for name in (["train"] if split == "valid" else ["train", "valid"])])
    for user in np.unique(edges[:, 0]):
        wanted = edges[edges[:, 0] == user, 1]
        items = np.setdiff1d(store.node_types[1].nodes(), known[known[:, 0] == user, 1])
        orders = np.array(list(permutations(items)))
        hits = np.isin(orders[(np.diff(table[orders] @ table[user]) <= 0).all(1), :k], wanted)
        gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)
        found.append([hits.sum(1).mean() / len(wanted), (hits @ gains).mean() / gains[: len(wanted)].sum()])
    return dict(zip([f"recall@{k}", f"ndcg@{k}"], np.mean(found, axis=0), strict=True))


@pytest.mark.parametrize("split", ["valid", "test"])
@pytest.mark.parametrize("k", [1, 3, 10**12])
@pytest.mark.parametrize("ties", [False, True])
def test_recall_and_ndcg_are_means_over_the_users_with_an_edge_in_the_split(purchases, split, k, ties):
    table = RNG.normal(size=(purchases.num_nodes, 2)).round(0 if ties else 9)
    expected = list_twin(purchases, split, table, k)
    assert measured(Lists(purchases, split, 1), list(expected), table) == pytest.approx(expected)


def test_a_model_that_scores_all_candidates_alike_gets_the_metric_of_guessing(purchases, triples):
    table = np.full((30, 4), 0.3, np.float32)
    lists, expected = Lists(purchases, "test", 1), list_twin(purchases, "test", table, 2)
    assert measured(lists, list(expected), table) == pytest.approx(expected)
    assert {name: lists.guessing(name) for name in expected} == pytest.approx(expected)
    ranks = FilteredRanks(triples, "test", 3)
    assert measured(ranks, ["mrr", "auroc"], table) == pytest.approx({"mrr": ranks.guessing("mrr"), "auroc": 0.5})
    assert max(ranks.guessing("mrr"), *expected.values()) < 0.7


@pytest.mark.parametrize("tile", [20, 1 << 16])
def test_other_true_triples_do_not_count_against_a_triples_rank_at_either_end(triples, monkeypatch, tile):
    monkeypatch.setattr(link_search, "TILE", tile)
    decoder, table = DistMultDecoder(3, 3, learns_reverses=True).double(), RNG.normal(size=(12, 3))
    vectors = decoder.relations.detach().numpy()
    splits = {name: np.column_stack([seeds.nodes, seeds.relations]).tolist() for name, seeds in triples.seeds.items()}
    true, ranks, unfiltered = [triple for split in splits.values() for triple in split], [], []
    for head, tail, relation in splits["test"]:
        tails, heads = table @ (table[head] * vectors[relation]), table @ (table[tail] * vectors[3 + relation])
        ranks.append(1 + sum(tails[n] > tails[tail] and [head, n, relation] not in true for n in range(12)))
        ranks.append(1 + sum(heads[n] > heads[head] and [n, tail, relation] not in true for n in range(12)))
        unfiltered += [1 + sum(tails > tails[tail]), 1 + sum(heads > heads[head])]
    assert ranks != unfiltered
    expected = {"mrr": np.mean(1 / np.array(ranks)), "hits@3": np.mean(np.array(ranks) <= 3)}
    assert measured(FilteredRanks(triples, "test", 3), list(expected), table, decoder) == pytest.approx(expected)


def test_a_validation_during_training_ranks_a_bounded_number_of_sources(triples, monkeypatch):
    monkeypatch.setattr(link_ranking, "VALIDATED_SCORES", 60)
    monkeypatch.setattr(link_ranking, "FEWEST_VALIDATED", 2)
    table, read = RNG.normal(size=(12, 3)), []
    ranker = Ranker(DotDecoder(), lambda nodes: read.append(len(nodes)) or table[nodes], Group())
    finished(FilteredRanks(triples, "valid", 3, is_final=False).measure(["mrr"], ranker))
    finished(Lists(triples, "valid", 3, is_final=False).measure(["recall@2"], ranker))
    assert set(read) == {1, 5, 12}  # one for the width, the sources, and the candidates


@pytest.mark.parametrize("keys", [{}, {"undirected": True}, {"reverse": True}], ids=str)
def test_a_sources_links_are_read_from_the_graph_with_or_without_reverses(tmp_path, keys):
    store = store_of(tmp_path, "src,dst", [(a, b) for a, b in RNG.integers(20, size=(60, 2)) if a != b], **keys)
    edges, nodes = store.splits["train"].tolist(), np.array([7, 2, 11, 7])
    edges += [edge[::-1] for edge in edges if store.undirected]
    found = targets_of(Sources(nodes, np.zeros(4, int)), graph_edges(store, nodes, 1))
    assert set(zip(*found, strict=True)) == {(i, b) for i, node in enumerate(nodes) for a, b in edges if a == node}
