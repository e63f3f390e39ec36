"""A small run that is built from its parts, since a GPU's machine may have neither Ray nor OmegaConf."""

import numpy as np

from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.local import local_workers
from distgnn.gpu.config import GpuConfig
from distgnn.nn.config import ModelConfig
from distgnn.partition import PartitionSpec
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.history import Change
from distgnn.training.config import OptimConfig, TrainConfig
from distgnn.training.tasks.choice import choose_task
from distgnn.training.tasks.task import Options
from distgnn.training.workers import TrainerSpec

LOCAL = ClusterConfig(mode="local")
NODES, WIDTH = 300, 7
A_THIRD = 100 * WIDTH * 4e-9  # GB, of the features in float32
LABOR = SamplerConfig("labor", [3, 2], prob="prob", kappa=4)


def spec_of(store, device="cuda", kind="sage", sampler=None, precision="float64", optim="adam", half=False, **gpu):
    data = PartitionSpec(store, sampler or SamplerConfig(fanouts=[3, 2]), None, 12, seed=1, half=half)
    train, model = TrainConfig(device=device, precision=precision), ModelConfig(kind, 2, 8, 0.3)
    task = choose_task(Options(train), store)
    return TrainerSpec(data, model, train, OptimConfig(optim, 0.01), GpuConfig(**gpu), task)


def drive(workers, folder, state=None, steps=(1, 6)):
    """Return the losses followed by some nodes' exact outputs, which say more than a score; the notes; the state."""
    notes = " ".join(workers.load())
    workers.load_state(steps[0] - 1, *((state.model, state.optimizer) if state else ()))
    workers.change_weights([Change(5, np.arange(900), np.zeros(900, np.float32))], 0, trainers_sample=True)
    losses = workers.train(*steps)[0].losses
    nodes = np.arange(0, NODES, 10, dtype=np.int32)
    workers.compute_outputs(nodes, reduce=None, hidden=False, step=steps[1], scratch=folder, show=lambda note: None)
    return np.concatenate([losses, workers.output_rows(nodes).ravel()]), notes, workers.state()


def run(spec, folder, state=None, steps=(1, 6)):
    with local_workers(LOCAL, spec) as workers:
        return drive(workers, folder, state, steps)
