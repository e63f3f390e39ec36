"""One copy of the model and its optimizer, kept equal to the other trainers' copies.

Gradients are summed after the backward pass, not during it: nearly all of that pass goes into the first layer's
gradient, which comes last.
"""

import copy
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.errors import ConfigError, WorkerLost
from distgnn.graph import Block, Seeds
from distgnn.graph.derived import Arrays
from distgnn.nn.aggregate import Features
from distgnn.nn.description import Description
from distgnn.nn.models import accepts_rows, build_model, build_own_model
from distgnn.training.average import Average
from distgnn.training.batch_norm import allow_single_rows
from distgnn.training.buffers import Buffers
from distgnn.training.config import OptimConfig
from distgnn.training.drift import find_drift, written_parameter
from distgnn.training.group import Group
from distgnn.training.optimizers import build_optimizer, load_optimizer_state, optimizer_state, step_at
from distgnn.training.state_arrays import from_arrays, to_arrays
from distgnn.training.tasks.task import Step
from distgnn.training.trial import check_output, materialise
from distgnn.training.workers import Own, TrainerSpec

HEAD = "_head."  # starts the names of the task's own parameters
LATEST = "_latest"  # in the optimizer's state, where the model's holds averaged weights


class Replica:
    """`is_own` says that a step runs a user's code. Only `gradient_scale` reads anything back from the device."""

    def __init__(self, spec: TrainerSpec, device: torch.device, dtype: torch.dtype, trainers: int = 1) -> None:
        self._spec, self.task = spec, spec.task
        with seeded(spec.data.seed):
            self._own_loss = _own_loss_on(spec, device, dtype)
            self.head = self.task.build_head()
            self.model = _new_model(spec, self.task.out_dim)
        self._parts = {"": self.model}
        self._head_names: set[str] = set()  # a user's model may have a `_head` too, so only these names are the task's
        if self.head is not None:
            self._parts[HEAD] = self.head
            self._head_names = {HEAD + name for name in self.head.state_dict()}
        if clash := self._head_names & self.model.state_dict().keys():
            raise ConfigError(f"{min(clash)} of {spec.model.kind} has the name of the decoder's. Rename that layer.")
        self._all = nn.ModuleList(self._parts.values()).to(device, dtype)
        self._average: Average | None = None
        if spec.optim is not None:
            self._prepare_training(spec.optim, device, dtype, trainers)

    def _prepare_training(self, optim: OptimConfig, device: torch.device, dtype: torch.dtype, trainers: int) -> None:
        spec, self._clip = self._spec, optim.clip
        self._named = {
            prefix + name: parameter
            for prefix, part in self._parts.items()
            for name, parameter in part.named_parameters()
        }
        self._parameters = [p for p in self._named.values() if p.requires_grad]
        if not self._parameters and spec.data.embeddings == 0:
            raise ConfigError(f"The model {spec.model.kind} has no parameter to train. Register its layers in it.")
        for parameter in self._parameters:  # fused optimizers assume that it is laid out like its gradient
            parameter.data = parameter.data.contiguous()
        # A model may be learned vectors alone, and torch builds no optimizer of nothing.
        parameters = list(self._named.values()) or [nn.Parameter(torch.empty(0, device=device, dtype=dtype))]
        self._optimizer = build_optimizer(optim, spec.own.optimizer, parameters, self.model)
        if optim.average > 0 and self._parameters:
            self._average = Average(self._parameters, optim.average)
        self._is_own_model = spec.own.model is not None or not accepts_rows(self.model)
        self._buffers = Buffers(self.model if self._is_own_model else nn.Module())  # a built-in model's never change
        self.is_own = self._is_own_model or spec.own != Own()

        self._drift: ConfigError | None = None
        if self._is_own_model and trainers > 1:
            with seeded(spec.data.seed):
                self._drift = find_drift(self.model, spec.data, dtype)
        self._versions: list[int] = []
        self._allocate_sums(device, dtype)
        self._attach_gradients()
        if self._is_own_model:
            for i, parameter in enumerate(self._parameters):
                parameter.register_post_accumulate_grad_hook(partial(_mark_used, self._used, i))

    def _allocate_sums(self, device: torch.device, dtype: torch.dtype) -> None:
        """All gradients, the summed loss and its count share one buffer, so that a step has one all-reduce.

        Learned vectors go straight to their owners, and only the square of their gradient's norm is added here.
        An own model also has flags, which count who used each parameter and who changed each buffer. The host knows
        its own and acts on their sum, so on a GPU they stay in its memory: reading them back would stall each step.
        """
        sizes = [parameter.numel() for parameter in self._parameters]
        num_used = len(sizes) if self._is_own_model else 0
        num_flags = num_used + len(self._buffers)
        self._flags_apart = num_flags > 0 and self._spec.train.device != "cpu"
        parts = [sum(sizes), 3, 0 if self._flags_apart else num_flags]
        self._sums = torch.zeros(sum(parts), dtype=dtype, device=device)
        self._gradients, totals, flags = self._sums.split(parts)
        self._loss_sum, self._count, self._learned_squares = totals.unbind()
        self._flags = flags if flags.numel() > 0 else torch.zeros(num_flags)
        self._used, self._votes = np.split(self._flags.numpy(), [num_used])
        self._views = [g.view_as(p) for p, g in zip(self._parameters, self._gradients.split(sizes), strict=True)]

    @property
    def reads_learned_only(self) -> bool:
        """Whether the model's x is the learned vectors alone."""
        return self._spec.data.embeddings > 0 and getattr(self.model, "learned_only", False)

    def set_training(self, training: bool) -> None:
        self._all.train(training)
        if self._average is not None:
            self._average.show(not training)

    @contextmanager
    def undoable(self) -> Iterator[None]:
        """Surrounds a step up to `update`. One that loses a trainer leaves the model's buffers as they were."""
        self._buffers.remember()
        if self._is_own_model:
            self._versions = [parameter._version for parameter in self._named.values()]
        try:
            yield
        except WorkerLost:
            self._buffers.restore()
            raise

    def forward(self, blocks: list[Block], x: Features) -> Tensor:
        wanted = [blocks[-1].num_dst, self.task.out_dim]
        outputs = self.model(blocks, x)
        check_output(f"The model {self._spec.model.kind}", outputs, wanted, "[blocks[-1].num_dst, out_dim]")
        return outputs

    def loss(
        self,
        outputs: Tensor,
        seeds: Seeds,
        tensor: Callable[[np.ndarray], Tensor],
        history: np.ndarray | None = None,
        learned: Tensor | None = None,
    ) -> tuple[Tensor, float]:
        """The sum over `seeds` and what it is divided by. `outputs` has a row for each of their nodes in turn."""
        return self.task.loss(Step(outputs, seeds, tensor, self.head, self._own_loss, history, learned))

    def backward(self, loss: Tensor | None, count: float) -> None:
        """`loss` is this trainer's sum, or None if it has no seeds."""
        self._sums.zero_()
        self._used.fill(0)
        if self.is_own:  # `update` detaches unused parameters, and a user's `zero_grad` all of them
            self._attach_gradients()
        if loss is not None:
            if loss.requires_grad:
                loss.backward()
            self._loss_sum.copy_(loss.detach())
            self._count.fill_(count)

    def synchronise(self, group: Group, learned: Tensor | None = None) -> None:
        """Add up the gradients, and agree on the buffers. `learned` has those of the vectors that this trainer owns."""
        if learned is not None and self._clip is not None:
            self._learned_squares.fill_(float(learned.square().sum()))
        shares_state = self._is_own_model and group.size > 1
        if shares_state:
            self._refuse_drift()
            self._votes[:] = self._buffers.votes()
        group.sum(self._sums)
        if shares_state:
            if self._flags_apart:
                group.sum(self._flags)
            self._buffers.agree(self._votes, group)

    def _refuse_drift(self) -> None:
        if self._drift is not None:
            raise self._drift
        for (name, parameter), version in zip(self._named.items(), self._versions, strict=True):
            if parameter._version != version:  # a write that only some steps make
                raise written_parameter(name)

    def update(self, lr_factor: float) -> Tensor:
        """Apply the mean gradient, and return the mean loss. This waits for nobody, so it happens whole."""
        self._gradients.div_(self._count)
        if self._clip is not None:
            norm = torch.linalg.vector_norm(self._gradients).hypot(self._learned_squares.sqrt() / self._count)
            self._clip_factor = (self._clip / (norm + 1e-6)).clamp_(max=1)
            self._gradients.mul_(self._clip_factor)
        for i, used in enumerate(self._used):
            if not used:  # as in plain torch, neither momentum nor decay moves it
                self._parameters[i].grad = None
        step_at(self._optimizer, lr_factor)
        return self._loss_sum / self._count

    def gradient_scale(self) -> float:
        """What `update` has multiplied the summed gradients by. This waits for the device."""
        return (1.0 if self._clip is None else float(self._clip_factor)) / float(self._count)

    def average(self, step: int) -> None:
        if self._average is not None:
            self._average.add(step)

    def state(self) -> tuple[Arrays, Arrays]:
        """Copies of the model's and the optimizer's state. With an average, the latest weights count as the latter."""
        if self._average is None:
            return self._state()
        with self._average.shown() as latest:
            model, optimizer = self._state()
            return model, optimizer | to_arrays({LATEST: latest})

    def _state(self) -> tuple[Arrays, Arrays]:
        model = {prefix + name: x for prefix, part in self._parts.items() for name, x in part.state_dict().items()}
        if self._spec.optim is None:
            return to_arrays(model), {}
        optimizer = optimizer_state(self._optimizer, self._named, self._spec.own.optimizer is not None)
        return to_arrays(model), to_arrays(optimizer)

    def load_state(self, model: Arrays, optimizer: Arrays) -> None:
        values = from_arrays(model)
        for prefix, part in self._parts.items():
            mine = (name for name in values if (name in self._head_names) == (prefix == HEAD))
            try:
                part.load_state_dict({name.removeprefix(prefix): values[name] for name in mine})
            except RuntimeError as error:
                raise ConfigError(
                    f"The saved weights do not fit {self._spec.model.kind}. {' '.join(str(error).split())}\n"
                    "Use the model as it was when the run began, or start a new run."
                ) from None
        saved = from_arrays(optimizer)
        if self._average is not None:
            self._average.restart(saved.pop(LATEST, None))
        if saved:  # or else keep what it was built with
            load_optimizer_state(self._optimizer, self._named, saved)

    def _attach_gradients(self) -> None:
        for parameter, view in zip(self._parameters, self._views, strict=True):
            parameter.grad = view


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for a while. Of torch's it is the CPU's, so that all devices start alike."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(divmod(seed, 2**32))
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


def _new_model(spec: TrainerSpec, out_dim: int) -> nn.Module:
    own, data, in_dim = spec.own.model, spec.data, spec.data.in_dim
    description = Description.of(data.store).with_embeddings(data.embeddings, data.embedded, in_dim)
    if own is None:
        model = build_model(spec.model, in_dim, out_dim, description)
    elif not isinstance(own, nn.Module):
        model = build_own_model(own, spec.model, in_dim, out_dim, description)
    elif spec.model.args:
        raise ConfigError(f"model.args has {', '.join(spec.model.args)}, but the model is built. Pass its class.")
    else:
        model = _copy_of(own)
    materialise(model, spec)
    allow_single_rows(model)
    return model


def _copy_of(model: nn.Module) -> nn.Module:
    lazy = filter(nn.parameter.is_lazy, model.buffers())  # which torch cannot copy
    try:
        return copy.deepcopy(model, {id(buffer): nn.UninitializedBuffer() for buffer in lazy})
    except (TypeError, RuntimeError) as error:
        raise ConfigError(
            f"The {type(model).__name__} cannot be copied: {error}\nPass its class, or a function that builds it."
        ) from error


def _own_loss_on(spec: TrainerSpec, device: torch.device, dtype: torch.dtype) -> Callable[..., Tensor] | None:
    """A loss that is a module may hold tensors, such as class weights."""
    loss = spec.own.loss
    if not isinstance(loss, nn.Module):
        return loss
    if any(parameter.requires_grad for parameter in loss.parameters()):
        raise ConfigError(
            f"The loss {spec.train.loss} has parameters, which would not be trained. Move them to the model."
        )
    return copy.deepcopy(loss).to(device, dtype)


def _mark_used(used: np.ndarray, place: int, _: Tensor) -> None:
    used[place] = 1
