import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distgnn import Graph, _native
from distgnn.errors import ConfigError, DataError
from distgnn.sampling import LaborSampler, NeighborSampler
from tests.support import random_graph

wild_ids = st.integers(-2, 9) | st.sampled_from([-(2**31), 2**31 - 1])
wild_offsets = st.integers(-2, 45) | st.sampled_from([-(2**63), 2**63 - 1, 2**31, 2**40])
wild_weights = st.sampled_from([0.0, 1.0, 1e30]) | st.floats(width=32)


@pytest.mark.parametrize("kind", [NeighborSampler, LaborSampler])
@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf, 1e300])
def test_a_bad_weight_is_an_error_that_names_the_edge(kind, bad):
    graph = Graph.from_edges([3, 1, 2], [2, 0, 0], 4, {"w": [1.0, 1.0, bad]})
    with pytest.raises(DataError, match=r"prob 'w' of edge 2 \(2 -> 0\) is"):
        kind(graph, [1], prob="w")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fanouts": []}, "fanouts"),
        ({"fanouts": [0]}, "fanouts"),
        ({"fanouts": [2.5]}, "fanouts"),
        ({"fanouts": 5}, "fanouts"),
        ({"prob": "ww"}, "Did you mean w"),
        ({"mask": np.ones(3)}, "Give a name"),
        ({"pick": "fast"}, "one of auto"),
        ({"changed_pick": "index"}, "one of rejection"),
        ({"replace": "false"}, "True or False"),
        ({"threads": 0}, "threads"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        NeighborSampler(random_graph()[0], **{"fanouts": [2]} | options)


@pytest.mark.parametrize("seeds", [[300], [-1], [2**32], [1.5], [[1]], [True], "abc", None])
def test_bad_seeds_are_refused(seeds):
    with pytest.raises(DataError, match="seeds"):
        NeighborSampler(random_graph()[0], [2]).sample(seeds)


def test_one_column_of_wide_edge_data_can_be_named():
    graph = Graph.from_edges([1, 2], [0, 0], 3, {"feat": [[1.0, 0.0], [0.0, 1.0]]})
    assert NeighborSampler(graph, [5], prob="feat:1").sample([0]).input_nodes.tolist() == [0, 2]
    with pytest.raises(ConfigError, match="Try feat:0"):
        NeighborSampler(graph, [5], prob="feat")


@st.composite
def damaged_graphs(draw):
    """A sound graph of 6 nodes and 40 edges, with up to two items of each array replaced."""
    rng = np.random.default_rng(draw(st.integers(0, 20)))
    indptr = np.array([0, *np.sort(rng.integers(0, 41, 5)), 40])
    arrays = indptr, rng.integers(0, 6, 40, np.int32), rng.random(40, np.float32)
    for array, values in zip(arrays, (wild_offsets, wild_ids, wild_weights), strict=True):
        for place in draw(st.lists(st.integers(0, len(array) - 1), max_size=2)):
            array[place] = draw(values)
    return arrays


@given(damaged_graphs(), st.lists(wild_ids, max_size=4), st.sampled_from([NeighborSampler, LaborSampler]))
@settings(max_examples=400)
def test_malformed_input_gets_an_error_exactly_when_it_is_malformed(arrays, seeds, kind):
    indptr, indices, w = arrays
    sound = indptr[0] == 0 and indptr[-1] == 40 and (indptr[1:] >= indptr[:-1]).all()
    sound = sound and all(0 <= i < 6 for i in [*indices, *seeds]) and np.isfinite(w).all() and (w >= 0).all()
    with contextlib.nullcontext() if sound else pytest.raises(DataError):
        assert kind(Graph.from_csc(indptr, indices, {"w": w}), [2, 2], prob="w").sample(seeds).seeds.tolist() == seeds


@given(damaged_graphs(), st.lists(st.integers(0, 5) | wild_ids, max_size=4), st.data())
@settings(max_examples=600)
def test_native_code_survives_arrays_that_were_damaged_after_the_checks(arrays, seeds, data):
    """As a store's files may be. Whatever comes back must be a sound hop."""
    indptr, indices, w = arrays
    flag, nodes = st.booleans(), np.array(seeds, np.int32)
    graph = indptr, indices, w if data.draw(flag) else None, (w > 0.3).view(np.uint8) if data.draw(flag) else None
    with_replacement, with_offsets = data.draw(flag), data.draw(flag)
    with_weights = graph[2] is not None and not with_replacement and data.draw(flag)
    stride = data.draw(st.integers(1 + with_weights, 2 if with_offsets else 3))
    request = graph, nodes, data.draw(st.sampled_from([-1, 1, 3, 20])), with_offsets, with_weights, 2
    rng = np.random.default_rng(data.draw(st.integers(0, 50)))
    words = rng.integers(0, data.draw(st.sampled_from([3, 2**32])), (40, stride), np.uint32)
    index = rng.integers(-1, 35, 6), rng.integers(-1, 9, 6, np.int32), words, with_offsets, rng.normal(size=6)
    bounds = np.zeros((6, 2), np.int64)
    with contextlib.suppress(DataError):
        _native.fill_bounds(graph, np.arange(6, dtype=np.int32), bounds, 2)
    bounds.view(np.int32)[rng.integers(6), rng.integers(4)] = rng.choice([-1, 0, 5, 2**31 - 1])
    for pick in (
        lambda: _native.pick_by_rejection((*graph[:2], w, graph[3]), *request[1:], 7, with_replacement, bounds, None),
        lambda: _native.pick_neighbors(*request, 7, with_replacement, index if data.draw(flag) else None),
        lambda: _native.pick_labor(
            *request, (1, 2, 0.6, 0.8, data.draw(flag)), data.draw(st.integers(0, 2)), data.draw(flag)
        ),
    ):
        with contextlib.suppress(DataError):
            offsets, sources, positions, _ = pick()
            assert offsets[-1] == len(sources)
            assert positions is None or np.array_equal(indices[positions], sources)
            relabelled, local = _native.relabel(nodes[:0], sources, 6, 2)
            assert np.array_equal(relabelled[local], sources)
    with contextlib.suppress(DataError):
        counts = _native.tally(*graph, None, np.arange(6, dtype=np.int32), 2)[0]
        _native.fill_index(graph, (indptr, counts, np.zeros((40, 2), np.uint32), False, np.zeros(6)), 2)
