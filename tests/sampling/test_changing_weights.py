import numpy as np
import pytest

from distgnn import Graph, _native
from distgnn.errors import ConfigError, DataError
from distgnn.sampling import LaborSampler, NeighborSampler, history
from tests.sampling.laws import follows, neighbours_picked, stars, successive_law
from tests.support import arrays_of, random_graph

SEEDS = np.arange(300)


def test_changed_weights_follow_their_law_without_a_rebuild(monkeypatch):
    sampler = NeighborSampler(stars(np.array([1.0, 1, 0]), 20_000), [2], prob="w")
    monkeypatch.delattr(_native, "fill_index")
    sampler.set_weights(np.tile([1, 2, 7], 20_000), step=3)
    assert follows(neighbours_picked(sampler, 20_000, 3, step=3), successive_law([1, 2, 7], 2))
    assert set(neighbours_picked(sampler, 20_000, 3, step=2)) == {(0, 1)}


@pytest.mark.parametrize(("kind", "options"), [(NeighborSampler, {"pick": "quickselect"}), (LaborSampler, {})])
def test_each_step_has_its_own_weights_in_whatever_order_steps_and_changes_come(kind, options):
    graph, src, dst, data = random_graph()
    rng = np.random.default_rng(3)
    options |= {"prob": "w", "mask": "keep", "edge_ids": True, "edge_data": ["w"]}
    sampler, changes = kind(graph, [3], **options), []
    for step in (6, 2, 9, 6, 4):
        edges = None if step == 4 else rng.integers(0, 6000, 1500)
        values = rng.integers(0, 3, 6000 if edges is None else 1500).astype(np.float32)
        sampler.set_weights(values, edges, step=step)
        changes.append((step, slice(None) if edges is None else edges, values.copy()))
        values[:] = -1
        for probe in rng.permutation(11)[:5]:
            w = data["w"].copy()
            for start, where, new in sorted(changes, key=lambda change: change[0]):
                w[where] = new if start <= probe else w[where]
            fresh = kind(Graph.from_edges(src, dst, 300, data | {"w": w}), [3], **options)
            assert arrays_of(sampler.sample(SEEDS, probe)) == arrays_of(fresh.sample(SEEDS, probe))


def test_a_sampler_without_prob_starts_from_ones():
    sampler = NeighborSampler(Graph.from_edges([1, 2, 3], [0, 0, 0]), [5], edge_ids=True)
    sampler.set_weights(0, [1], step=0)
    assert sampler.sample([0]).blocks[0].edge_ids.tolist() == [0, 2]


def test_old_changes_are_forgotten_so_that_memory_stays_bounded(monkeypatch):
    monkeypatch.setattr(history, "SPARE_BYTES", 0)
    sampler = NeighborSampler(random_graph()[0], [3], prob="w", edge_data=["w"])
    for step in range(1, 30):
        sampler.set_weights(np.full(6000, step), step=step)
        assert set(sampler.sample(SEEDS, step).blocks[0].edge_data["w"]) == {step}
    assert len(sampler._picker.history._changes) <= 2
    with pytest.raises(ConfigError, match="step 3 were forgotten"):
        sampler.sample(SEEDS, 3)


@pytest.mark.parametrize(
    ("weights", "edges", "message"),
    [
        ([1, np.nan], [5, 8], "edge 8 is nan"),
        (-1, None, "edge 0 is -1"),
        (1, [6000], "is 6000"),
        ([1, 2], None, "shape"),
    ],
)
def test_a_bad_change_is_refused_and_changes_nothing(weights, edges, message):
    sampler = NeighborSampler(random_graph()[0], [3], prob="w")
    before = arrays_of(sampler.sample(SEEDS, 1))
    with pytest.raises(DataError, match=message):
        sampler.set_weights(weights, edges, step=1)
    assert arrays_of(sampler.sample(SEEDS, 1)) == before


def test_a_forced_index_refuses_changes():
    with pytest.raises(ConfigError, match="pick=index"):
        NeighborSampler(random_graph()[0], [3], prob="w", pick="index").set_weights(1, step=0)
