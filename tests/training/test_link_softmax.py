"""Decoders with relations, and the softmax over shared negatives."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from distgnn.graph import Seeds
from distgnn.graph.seeds import SharedNegatives
from distgnn.nn.link_decoders import ComplexDecoder, CosineDecoder, DistMultDecoder, RotationDecoder
from distgnn.sampling import shared_negatives
from distgnn.sampling.link_config import LinkConfig
from distgnn.sampling.shared_negatives import WithSharedNegatives
from distgnn.training.tasks.link_losses import shared_softmax
from distgnn.training.tasks.task import Step
from tests.link_support import outline

RNG = np.random.default_rng(0)
SRC, DST = torch.from_numpy(RNG.normal(size=(2, 6, 5)))


def test_relations_multiply_as_real_or_complex_numbers():
    relations = torch.arange(6)
    real, complex_ = DistMultDecoder(5, 3, True).double(), ComplexDecoder(5, 3, True).double()
    torch.testing.assert_close(real(SRC, DST, relations), (SRC * real.relations * DST).sum(1))
    src, turn, dst = (torch.complex(x[:, :2], x[:, 2:4]) for x in (SRC, complex_.relations, DST))
    expected = (src * turn * dst.conj()).real.sum(1) + (SRC * complex_.relations * DST)[:, 4]
    torch.testing.assert_close(complex_(SRC, DST, relations), expected)
    torch.testing.assert_close(complex_.cubes(SRC), src.abs().pow(3).sum(1) + SRC[:, 4].abs() ** 3)


@pytest.mark.parametrize(
    ("decoder", "count"), [(DistMultDecoder(5, 3, False), 3), (ComplexDecoder(5, 3, False), 3), (RotationDecoder(5), 1)]
)
def test_a_reverse_without_a_vector_of_its_own_scores_the_same_link(decoder, count):
    relations = torch.arange(6) % count
    torch.testing.assert_close(decoder.double()(DST, SRC, relations + count), decoder(SRC, DST, relations))


def test_the_cosine_decoder_adds_the_targets_popularity():
    expected = torch.cosine_similarity(SRC[:, 1:], DST[:, 1:]) / 0.2 + 3 * DST[:, 0]
    torch.testing.assert_close(CosineDecoder(0.2)(SRC, DST), expected)
    assert CosineDecoder(None)(SRC * 0, DST).isfinite().all()  # a node that has neither a vector nor an edge


@pytest.mark.parametrize(("decoder", "count"), [(ComplexDecoder(5, 2, True), 2), (CosineDecoder(None), 1)])
def test_the_loss_and_its_gradient_are_those_of_each_edge_by_itself(decoder, count):
    decoder, table = decoder.double(), torch.from_numpy(RNG.normal(size=(30, 5))).requires_grad_()
    edges, relations = RNG.integers(3, 9, (25, 2)), RNG.integers(count, size=25)
    shared = tuple(
        SharedNegatives(RNG.integers(30, size=(groups, 8)), 1 + RNG.random((groups, 8))) for groups in (1, 7)
    )
    seeds, expected = Seeds(edges, shared=shared), 0
    for ends, relation in zip(edges, relations, strict=True):
        for end, negatives in enumerate(shared):
            nodes, weights = (array[ends[end] % len(array)] for array in negatives)
            directed = torch.tensor(relation + end * count)
            scores = decoder(table[ends[end]], table[[ends[1 - end], *nodes]], directed)
            loss = -(scores + torch.tensor([1, *weights]).log()).log_softmax(0)[0]
            expected += (loss + 0.1 * decoder.relation_cubes(directed)) / 2 + 0.1 * decoder.cubes(table[ends[end]])
    found = shared_softmax(Step(table[seeds.all_nodes], seeds, torch.tensor, decoder), relations, count, 0.1)
    torch.testing.assert_close(found, expected)
    inputs = [table, *decoder.parameters()]
    torch.testing.assert_close(torch.autograd.grad(found, inputs), torch.autograd.grad(expected, inputs))


def test_shared_negatives_are_of_the_right_type_and_each_node_counts_once_on_average(monkeypatch):
    monkeypatch.setattr(shared_negatives, "EDGES_PER_GROUP", 1)
    edges = np.column_stack([RNG.integers(5, size=200), 5 + RNG.geometric(0.2, 200) % 20])
    types = {"seed_types": (0, 1), "existing": lambda number: np.split(np.arange(25), [5])[number]}
    store = SimpleNamespace(**vars(outline(edges, 25)) | types)
    order, totals = WithSharedNegatives(store, 0, LinkConfig(negatives=8, corrupt="either")), np.zeros((600, 25))
    for step, row in enumerate(totals):
        items, users = order.batch(1, slice(0, 3), step).shared
        np.add.at(row, items.nodes[2], items.weights[2])
        assert (users.nodes.tolist(), users.weights.tolist()) == ([list(range(5))], [[1] * 5])
    assert not totals[:, :5].any()
    assert (np.abs(totals.mean(0) - 1)[5:] < 4 * totals.std(0)[5:] / 600**0.5).all()
    assert (totals[:, 6] > 0).mean() > 2 * (totals[:, 24] > 0).mean()  # by degree
