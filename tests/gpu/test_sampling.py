"""Sampling on the GPU draws the CPU's batches, to the bit."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from distgnn import Graph
from distgnn.gpu import doctor
from distgnn.gpu.engine import GpuEngine
from distgnn.gpu.pinning import pin_shared
from distgnn.graph.derived import Derived
from distgnn.training.group import Group
from tests.sampling.modes import MODES, first_hop, stars
from tests.support import arrays_of, random_graph

pytestmark = pytest.mark.cuda


def skewed_graph(nodes=60, edges=1500):
    """Rows from empty to longer than several warps, with weights so uneven that the index must hand over."""
    _, src, dst, data = random_graph(nodes, edges)
    w = data["w"] * 10.0 ** np.random.default_rng(1).integers(-3, 4, edges) ** (1 + 2 * (dst % 2))
    return Graph.from_edges(src, dst, nodes + 2, data | {"w": w.astype(np.float32)})


def engine_for(sampler, runtime, place="pinned"):
    pin = None if place == "resident" else partial(pin_shared, runtime=runtime, trainers=Group())
    return GpuEngine(sampler, runtime.device, pin, extract=place == "pinned")


@pytest.mark.parametrize("place", ["pinned", "resident"])
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_draws_the_cpus_batch(runtime, mode, place):
    # Blocks with edge data use another form of the index.
    extras = {"values": "w", "edge_ids": True, "edge_data": ["keep"]} if place == "resident" else {}
    sampler = MODES[mode](skewed_graph(), [4, 2], seed=3, **extras)
    engine = engine_for(sampler, runtime, place)
    for step, seeds in ((5, [0, 61, 9, 0, 1, 40]), (6, []), (7, [61])):
        assert arrays_of(engine.sample(seeds, step)) == arrays_of(sampler.sample(seeds, step))


@pytest.mark.parametrize("fanout", [-1, 40])
@pytest.mark.parametrize("mode", MODES)
def test_all_neighbours_and_fanouts_beyond_a_warp(runtime, mode, fanout):
    sampler = MODES[mode](skewed_graph(), [fanout])
    engine = engine_for(sampler, runtime, "unextracted")
    assert arrays_of(engine.sample([0, 1, 30], 2)) == arrays_of(sampler.sample([0, 1, 30], 2))


@pytest.mark.parametrize("mode", ["prob", "labor-prob-kappa", "labor-fixed"])
def test_64_bit_ids_give_the_same_picks(runtime, mode):
    graph = skewed_graph()
    narrow = MODES[mode](graph, [3])
    wide = MODES[mode](replace(graph, indices=graph.indices.astype(np.int64), _derived=Derived()), [3])
    picked = first_hop(wide, torch.arange(9, device=runtime.device), engine_for(wide, runtime))
    expected = first_hop(narrow, np.arange(9, dtype=np.int32))
    assert picked.sources.tolist() == expected.sources.tolist()


@pytest.mark.parametrize(("zeros", "stride", "holds_offsets"), [(0, 2, False), (0.1, 2, True), (0.6, 3, False)])
def test_every_form_of_the_index_gives_the_cpus_edge_weights(runtime, zeros, stride, holds_offsets):
    graph, rng = skewed_graph(), np.random.default_rng(2)
    w = (graph.edge_data["w"] + 1e-3) * (rng.random(graph.num_edges) >= zeros)
    sampler = MODES["prob"](Graph.from_csc(graph.indptr, graph.indices, {"w": w}), [4])
    index = sampler._picker.index
    assert (index.words.shape[1], index.holds_offsets) == (stride, holds_offsets)
    assert arrays_of(engine_for(sampler, runtime).sample(range(12), 1)) == arrays_of(sampler.sample(range(12), 1))


@pytest.mark.parametrize("with_replacement", [False, True])
def test_trials_that_run_out_are_completed_as_on_the_cpu(runtime, with_replacement):
    graph = stars(np.array([5, 1, *[0] * 40, 2, 3], np.float32), 60)
    sampler = MODES["prob"](graph, [2], pick="rejection", replace=with_replacement)
    assert arrays_of(engine_for(sampler, runtime).sample(range(60), 1)) == arrays_of(sampler.sample(range(60), 1))


def test_changed_weights_reach_the_gpu_in_any_order(runtime):
    sampler = MODES["prob"](skewed_graph(), [3])
    engine = engine_for(sampler, runtime)
    for change, steps in ((9, [1, 10]), (7, [7, 10, 2])):
        sampler.set_weights(np.arange(1000) % change, np.arange(1000) + 50 * change, step=change)
        for step in steps:
            assert arrays_of(engine.sample(range(8), step)) == arrays_of(sampler.sample(range(8), step))


def test_the_doctor_passes_sound_kernels_and_notices_a_broken_one(runtime, monkeypatch):
    assert [check for check in doctor.check_data_path(runtime) if not check[1]] == []
    monkeypatch.setattr(doctor, "gather_rows", lambda table, nodes: table[: len(nodes)])
    monkeypatch.setattr(doctor, "SAMPLERS", {})
    assert [ok for _, ok, _ in doctor.check_data_path(runtime)] == [False]


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
def test_a_large_batch_is_the_cpus(mode):
    from distgnn.gpu.runtime import Runtime

    runtime, sampler = Runtime(), MODES[mode](skewed_graph(50_000, 3_000_000), [15, 10, 5])
    try:
        assert arrays_of(engine_for(sampler, runtime).sample(range(0, 50_000, 99), 1)) == arrays_of(
            sampler.sample(range(0, 50_000, 99), 1)
        )
    finally:
        runtime.close()
