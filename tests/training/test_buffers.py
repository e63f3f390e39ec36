import numpy as np
import pytest
import torch
from torch import nn

from distgnn import train
from distgnn.errors import WorkerLost
from distgnn.training import trial
from distgnn.training.buffers import Buffers
from distgnn.training.folder.run_files import read_latest
from distgnn.training.replica import Replica
from tests.own_models import Stateful
from tests.support import weights
from tests.training.own_runs import SHORT, spec_of

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_buffers_and_torchs_dropout_resume_to_the_same_bits_and_the_callers_generators_are_left_alone():
    before = torch.get_rng_state(), np.random.get_state()[1]
    whole = train(None, SHORT, model=Stateful)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert np.array_equal(np.random.get_state()[1], before[1])
    torch.rand(1), np.random.rand()
    stopped = train(None, SHORT | {"run.max_steps": 5}, model=Stateful)
    resumed = train(None, {"resume": stopped.run_dir, "run.max_steps": None})
    assert (weights(resumed.run_dir), resumed.test) == (weights(whole.run_dir), whole.test)
    state = read_latest(whole.run_dir).model
    assert state["steps"] == state["norm.num_batches_tracked"] == 16
    assert np.isfinite(state["peak"]).tolist() == [True, False]
    assert "scale" not in state


def test_a_step_that_loses_a_trainer_leaves_the_buffers_as_they_were():
    spec = spec_of(Stateful)
    replica = Replica(spec, torch.device("cpu"), torch.float32)

    def step(lost):
        with replica.undoable():
            trial.attempt(lambda batch: replica.forward(batch.blocks, batch.x), spec.data, torch.float32)
            if lost:
                raise WorkerLost

    for _ in range(2):
        step(lost=False)
        before = replica.state()[0]
        with pytest.raises(WorkerLost):
            step(lost=True)
        np.testing.assert_equal(replica.state()[0], before)
    assert before["steps"] == 2


def test_a_large_buffer_is_sent_only_once_it_is_written_to_and_a_reshaped_one_never():
    model = nn.Module()
    for name in ("constant", "written", "replaced", "reshaped"):
        model.register_buffer(name, torch.zeros(1 << 17))
    buffers = Buffers(model)
    buffers.remember()
    model.written[5], model.replaced, model.reshaped = 1, model.replaced + 1, torch.zeros(3)
    assert buffers.votes() == [0, 1, 1, -np.inf]
