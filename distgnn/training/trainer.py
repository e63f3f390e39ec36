"""One trainer: a copy of the model, which computes its share of each step."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch

from distgnn._system import keep_freed_memory, release_freed_memory
from distgnn.graph import Batch
from distgnn.graph.derived import Arrays
from distgnn.nn.models import build_model
from distgnn.sampling.history import Change
from distgnn.training.config import OptimConfig
from distgnn.training.device import Device
from distgnn.training.group import Group
from distgnn.training.inference import Inference, Reporting
from distgnn.training.task import NodeTask
from distgnn.training.workers import Partitions, TrainerSpec, run_ahead

Scores = dict[str, dict[str, float]]


class Trainer:
    def __init__(self, spec: TrainerSpec, partitions: Partitions, group: Group, prefetch: int) -> None:
        keep_freed_memory()
        self._store, self._partitions, self._group, self._prefetch = spec.data.store, partitions, group, prefetch
        self._device = device = _open_device(spec, partitions, group)
        self._schedule, self._task = spec.data.schedule(), NodeTask(self._store, spec.metric, spec.ogb_name)
        with device.working(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(spec.data.seed)  # the CPU's, so that all devices start alike
            self._model = build_model(spec.model, self._store.features.shape[1], self._store.num_classes)
            self._model.to(device.torch_device, device.dtype)
            self._optimizer = _build_optimizer(spec.optim, self._model)

            # All gradients, the summed loss and its count share one buffer, so that a step has one all-reduce.
            parameters = [p for p in self._model.parameters() if p.requires_grad]
            sizes = [p.numel() for p in parameters]
            self._sums = torch.zeros(sum(sizes) + 2, dtype=device.dtype, device=device.torch_device)
            for parameter, gradient in zip(parameters, self._sums[:-2].split(sizes), strict=True):
                parameter.grad = gradient.view_as(parameter)

        self._batches: Iterator[Batch] = iter(())
        self._next_step: int | None = None
        self._evaluation: Reporting[Scores] | None = None

    def load(self) -> list[str]:
        """Get the data ready, and return notes for the user on where it is."""
        with self._device.working():
            self._features = self._device.load()
        return self._device.notes

    def train(self, first: int, last: int) -> list[float]:
        """Run steps `first` to `last`, and return their losses. Only then is anything read back from the device."""
        share = self._group.rank, self._group.size
        if first != self._next_step:
            self._batches = run_ahead((self._device.start_batch(step, *share) for step in count(first)), self._prefetch)
        self._model.train()
        with self._device.working():
            losses = [self._step(next(self._batches), self._schedule.seeds(s, *share)) for s in range(first, last + 1)]
            self._next_step = last + 1
            return torch.stack(losses).tolist()

    def _step(self, batch: Batch, seeds: np.ndarray) -> torch.Tensor:
        device, labels = self._device, self._store.labels[seeds]
        inputs = device.inputs(batch, self._features, self._model)
        with device.forward_pass():
            logits = self._model(*inputs)
        loss = self._task.loss(logits.to(device.dtype), device.tensor(labels))
        self._sums.zero_()
        loss.backward()
        self._sums[-2].copy_(loss.detach())
        self._sums[-1].fill_(int((labels >= 0).sum()))
        self._group.sum(self._sums)
        self._sums[:-1].div_(self._sums[-1])
        self._optimizer.step()
        return self._sums[-2].clone()

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        self._device.change_weights(changes, consumed)
        self._next_step = None  # what was prefetched may be out of date

    def start_evaluation(self, splits: list[str], fanouts: tuple[int, ...], step: int, scratch: Path) -> None:
        self._evaluation = self._evaluate(
            splits, Inference(self._store.graph, self._partitions, self._group, self._device, fanouts, step, scratch)
        )

    def continue_evaluation(self) -> str | Scores:
        """Do a bounded part of the work. Return a note on its progress, or at the end (on rank 0) the scores."""
        assert self._evaluation is not None
        try:
            with self._device.working():
                return next(self._evaluation)
        except StopIteration as end:
            return end.value

    def _evaluate(self, names: list[str], inference: Inference) -> Reporting[Scores]:
        splits = {name: self._store.splits[name] for name in names}
        nodes = np.unique(np.concatenate(list(splits.values())))
        if len(nodes) == 0:
            return {name: {} for name in names}
        self._model.eval()
        release_freed_memory()
        predictions = yield from inference.run(self._model, self._features, nodes, self._task.predict)
        if self._group.rank > 0:
            return {}
        return {name: self._task.score(predictions[np.searchsorted(nodes, ids)], ids) for name, ids in splits.items()}

    def state(self) -> tuple[Arrays, Arrays] | None:
        """On rank 0, copies of the model's and the optimizer's tensors. All trainers hold the same."""
        if self._group.rank > 0:
            return None
        optimizer = {
            f"{name}/{key}": value
            for name, parameter in self._model.named_parameters()
            for key, value in self._optimizer.state.get(parameter, {}).items()
        }
        return _to_arrays(self._model.state_dict()), _to_arrays(optimizer)

    def load_state(self, model: Arrays, optimizer: Arrays) -> None:
        self._model.load_state_dict({name: torch.tensor(array) for name, array in model.items()})
        places = {name: place for place, (name, _) in enumerate(self._model.named_parameters())}
        state: dict[int, dict[str, torch.Tensor]] = {}
        for path, array in optimizer.items():
            name, _, key = path.rpartition("/")
            state.setdefault(places[name], {})[key] = torch.tensor(array)
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})

    def close(self) -> None:
        self._device.close()


def _open_device(spec: TrainerSpec, partitions: Partitions, group: Group) -> Device:
    if spec.train.device == "cpu":
        return Device(spec, partitions)
    from distgnn.gpu.runtime import Runtime
    from distgnn.training.gpu_device import GpuDevice

    return GpuDevice(spec, partitions, group, Runtime())


def _to_arrays(tensors: dict[str, torch.Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items() if tensor is not None}


def _build_optimizer(config: OptimConfig, model: torch.nn.Module) -> torch.optim.Optimizer:
    if config.kind == "sgd":
        return torch.optim.SGD(model.parameters(), config.lr, config.momentum, weight_decay=config.weight_decay)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[config.kind]
    return kind(model.parameters(), config.lr, weight_decay=config.weight_decay, fused=True)
