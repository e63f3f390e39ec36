import numpy as np
import pytest

from distgnn import Graph, _native
from distgnn.errors import ConfigError, DataError
from distgnn.sampling import LaborSampler, NeighborSampler, history
from distgnn.training.folder.checkpoint import Checkpoint
from tests.sampling.laws import follows, neighbours_picked, successive_law
from tests.sampling.modes import stars
from tests.support import arrays_of, random_graph

SEEDS = np.arange(300)


def test_changed_weights_follow_their_law_without_a_rebuild(monkeypatch):
    sampler = NeighborSampler(stars(np.array([1.0, 1, 0]), 20_000), [2], prob="w")
    monkeypatch.delattr(_native, "fill_index")
    sampler.set_weights(np.tile([1, 2, 7], 20_000), step=3)
    assert follows(neighbours_picked(sampler, 20_000, 3, step=3), successive_law([1, 2, 7], 2))
    assert set(neighbours_picked(sampler, 20_000, 3, step=2)) == {(0, 1)}


@pytest.mark.parametrize(
    ("kind", "options"),
    [(NeighborSampler, {"pick": "rejection"}), (NeighborSampler, {"pick": "quickselect"}), (LaborSampler, {})],
)
def test_each_step_has_its_own_weights_in_whatever_order_steps_and_changes_come(kind, options):
    graph, src, dst, data = random_graph()
    rng = np.random.default_rng(3)
    options |= {"prob": "w", "mask": "keep", "edge_ids": True, "edge_data": ["w"]}
    sampler, changes = kind(graph, [3], **options), []
    for step in (6, 2, 9, 6, 4):
        edges = None if step == 4 else rng.integers(0, 6000, 1500 if step == 2 else 200)
        values = rng.integers(0, 3, 6000 if edges is None else len(edges)).astype(np.float32)
        sampler.set_weights(values, edges, step=step)
        changes.append((step, slice(None) if edges is None else edges, values.copy()))
        values[:] = -1
        for probe in rng.permutation(11)[:5]:
            w = data["w"].copy()
            for start, where, new in sorted(changes, key=lambda change: change[0]):
                w[where] = new if start <= probe else w[where]
            fresh = kind(Graph.from_edges(src, dst, 300, data | {"w": w}), [3], **options)
            assert arrays_of(sampler.sample(SEEDS, probe)) == arrays_of(fresh.sample(SEEDS, probe))


@pytest.mark.parametrize(("options", "pick"), [({}, "rejection"), ({"changed_pick": "quickselect"}, "quickselect")])
def test_auto_leaves_the_index_for_the_changed_pick(options, pick):
    graph, _, _, data = random_graph()
    sampler = NeighborSampler(graph, [3], prob="w", **options)
    sampler.set_weights(data["w"], step=1)
    named = {name: NeighborSampler(graph, [3], prob="w", pick=name) for name in ("index", "rejection", "quickselect")}
    for step, expected in ((0, "index"), (1, pick)):
        batch = arrays_of(sampler.sample(SEEDS, step))
        assert [name for name, other in named.items() if arrays_of(other.sample(SEEDS, step)) == batch] == [expected]


@pytest.mark.parametrize(("saved", "read"), [({}, "quickselect"), ({"changed_pick": "rejection"}, "rejection")])
def test_a_run_from_before_rejection_keeps_its_pick(tmp_path, saved, read):
    config = {"sampler": {"kind": "neighbor", "pick": "auto"} | saved}
    (tmp_path / "saved").write_bytes(Checkpoint(1, config, "", {}, {}, None, []).to_bytes())
    assert Checkpoint.read(tmp_path / "saved").config["sampler"]["changed_pick"] == read


def test_a_few_changes_read_only_their_rows(monkeypatch):
    graph, _, dst, _ = random_graph()
    sampler = NeighborSampler(graph, [3], prob="w")
    sampler.set_weights(1, step=0)
    sampler.sample(SEEDS, 0)
    read, fill_bounds = [], _native.fill_bounds
    monkeypatch.setattr(_native, "fill_bounds", lambda *given: read.extend(given[1]) or fill_bounds(*given))
    sampler.set_weights(9, [5, 4000, 5], step=1)
    sampler.sample(SEEDS, 1)
    assert read == sorted({dst[5], dst[4000]})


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
