"""A trainer on the GPU with types, relations and times, against one on the CPU."""

from dataclasses import replace

import numpy as np
import pytest

from distgnn.cluster.local import local_workers
from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_store
from distgnn.nn import relational_net, tabular
from distgnn.nn.arrangement import ArrangedBlock
from tests.gpu.runs import LOCAL, spec_of
from tests.timed_support import events, people, write

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("kind", ["sage", "tabular"])
def test_blocks_arrive_arranged_and_give_the_cpus_losses(kind, runtime, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    nodes, edges = write(tmp_path / "nodes.parquet", people(rng)), write(tmp_path / "edges.parquet", events(rng))
    store = prepare_store(DataConfig(nodes=nodes, edges=edges, relation="kind", cache=str(tmp_path / "cache")))

    def losses(device):
        spec = spec_of(store, device, kind)
        with local_workers(
            LOCAL, replace(spec, model=replace(spec.model, bases=2), optim=replace(spec.optim, average=0.2))
        ) as workers:
            workers.load()
            return workers.train(1, 3)[0].losses

    def without_reading_back(block, slots):
        assert isinstance(block, ArrangedBlock)
        return block

    expected = losses("cpu")
    monkeypatch.setattr(tabular if kind == "tabular" else relational_net, "arranged", without_reading_back)
    np.testing.assert_allclose(losses("cuda"), expected, rtol=0, atol=1e-9)
