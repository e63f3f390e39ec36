"""A run in progress, and its result."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distgnn._console import say
from distgnn.api.resolve import resolve_config, resolve_device, resolve_spec
from distgnn.cluster import start_workers
from distgnn.config import Overrides, differences, to_yaml
from distgnn.data.prepare import prepare_store
from distgnn.errors import ConfigError, RunError, WorkerLost
from distgnn.graph import Store
from distgnn.sampling.history import Change
from distgnn.sampling.sampler import checked_int
from distgnn.training.checkpoint import Checkpoint
from distgnn.training.coordinator import Coordinator, Plan
from distgnn.training.run_folder import RunFolder, checkpoints_in, new_folder, read_latest


@dataclass(frozen=True)
class Result:
    """The scores of the model at the best validation epoch, by metric. They are empty unless `finished`."""

    run_dir: Path
    step: int
    finished: bool
    best_epoch: int | None = None
    valid: Mapping[str, float] = field(default_factory=dict)
    test: Mapping[str, float] = field(default_factory=dict)


class Run:
    """`train()` in stages, for changing edge weights on the way. Use it in a `with` block, which ends its workers.

    Attributes:
        dir: The run folder.
        graph: The graph, whose positions are its edges' ids.
        steps_per_epoch: The steps in an epoch.
        last_step: Where the run ends: after `train.epochs`, or at `run.max_steps`.
    """

    def __init__(self, config: str | os.PathLike[str] | None = None, overrides: Overrides = None) -> None:
        self._config, resumed = resolve_config(config, overrides)
        self._stack, self._closed = ExitStack(), False
        self._coordinator: Coordinator | None = None
        self._result: Result | None = None
        with self._closing_on_error():
            self._open(resumed)

    def _open(self, resumed: tuple[Checkpoint, Path] | None) -> None:
        config = self._config
        folder = None if config.run.dir is None else self._lock(Path(config.run.dir))
        if folder is not None and (own := read_latest(folder.path)) is not None:
            if resumed is not None and resumed[1] == folder.path and resumed[0].step != own.step:
                raise RunError(f"{folder.path} has gone on to step {own.step}. To go back, choose another run.dir.")
            if resumed is not None and own.step < resumed[0].step:
                raise RunError(f"{folder.path} already holds a run, at step {own.step}. Choose another run.dir.")
            resumed = own, folder.path
        elif folder is not None:
            folder.check_unused()
        if resumed is not None and (changed := differences(resumed[0].config, config)):
            raise _another_run(resumed[1], "; ".join(changed))

        device = resolve_device(config)
        store = prepare_store(config.data)
        if resumed is not None and resumed[0].data != store.fingerprint:
            raise _another_run(resumed[1], f"it was trained on other data than {store.name} now holds")
        say(_describe(store))
        self._spec, self._resumed, self.graph = resolve_spec(config, store, device), resumed, store.graph
        self._folder = folder or self._lock(new_folder(Path("runs").absolute()))
        self.dir = self._folder.path
        config.run.dir = str(self.dir)
        say(f"run: {self.dir}" + (f", going on from step {self.step:,}" if resumed else ""))

        self.steps_per_epoch = self._spec.data.schedule().steps_per_epoch
        self._end = config.train.epochs * self.steps_per_epoch
        self.last_step = min(self._end, config.run.max_steps or self._end)
        saved = self._folder.read_result()
        if saved is not None and saved["step"] == self.step >= self._end:
            self._result = Result(self.dir, finished=True, **saved)

    @property
    def step(self) -> int:
        """The steps done so far."""
        return self._coordinator.step if self._coordinator else self._resumed[0].step if self._resumed else 0

    def train(self, until: int) -> None:
        """Run the steps up to `until`, or to `last_step` if that comes first."""
        until = min(checked_int("until", until, 0), self.last_step)
        if until > self.step:
            with self._closing_on_error():
                self._started().train(until)

    def set_weights(self, weights: Any, edges: Any = None, *, step: int | None = None) -> None:
        """Change sampling probabilities from `step` on (default: the next), as a sampler's `set_weights` does.

        An edge's id is its position in `graph.indices`, not its line in the input. The change is in a checkpoint when
        this returns.
        """
        if self._config.sampler.pick == "index":
            raise ConfigError("sampler.pick=index needs fixed weights. To change them, use auto or quickselect.")
        if self._result is not None:
            raise RunError("The run has finished. Resume it with more train.epochs to go on.")
        step = self.step + 1 if step is None else checked_int("step", step, self.step + 1)
        change = Change.checked(self.graph, weights, edges, step)
        with self._closing_on_error():
            self._started().change_weights([change])

    def finish(self) -> Result:
        """Run the remaining steps, and score the best model unless `run.max_steps` stopped the run early."""
        self.train(self.last_step)
        with self._closing_on_error():
            if self._result is None and self.step >= self._end:
                self._result = Result(self.dir, finished=True, **self._started().finish())
            elif self._result is None and (self._coordinator or not checkpoints_in(self.dir)):
                self._started().save()
        return self._result or Result(self.dir, self.step, finished=False)

    def close(self) -> None:
        """Write a checkpoint of any steps since the last one, and end the workers."""
        with self._stack:
            closed, self._closed = self._closed, True
            if self._coordinator is not None and not closed:
                self._coordinator.save()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closed |= kind is not None
        self.close()

    def _started(self) -> Coordinator:
        """Workers start at first need, so that a finished run answers without them."""
        if self._closed:
            raise RunError(f"This run is closed. Open it again with resume={self.dir}.")
        if self._coordinator is None:
            config, folder = self._config, self._folder
            workers = self._stack.enter_context(start_workers(config.cluster, self._spec))
            on_gpu = self._spec.gpu.sampling != "cpu"
            plan = Plan(
                self._spec.data, on_gpu, config.train.epochs, config.eval, config.run, dataclasses.asdict(config)
            )
            checkpoint, source = self._resumed or (None, self.dir)
            self._coordinator = Coordinator(plan, workers, folder, checkpoint)
            folder.rewind(self.step, source)
            folder.write_config(to_yaml(config))
        return self._coordinator

    def _lock(self, path: Path) -> RunFolder:
        folder = RunFolder(path)
        self._stack.callback(folder.close)
        return folder

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """After an error the workers may be in the middle of a step, so their state must never be saved."""
        try:
            yield
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | WorkerLost) and self._coordinator is not None:
                error.add_note(f"resume={self.dir} goes on from the last checkpoint.")
            self._closed = True
            self.close()
            raise


def _another_run(folder: Path, difference: str) -> RunError:
    return RunError(
        f"{folder} holds another run: {difference}.\n"
        "Undo that to go on with it, or start afresh: another run.dir, and no resume."
    )


def _describe(store: Store) -> str:
    name = f"{store.name} (generated)" if store.generated and "generated" not in store.name else store.name
    splits = " / ".join(f"{len(nodes):,} {split}" for split, nodes in store.splits.items())
    return (
        f"data: {name}; {store.graph.num_nodes:,} nodes, {store.graph.num_edges:,} edges, "
        f"{store.features.shape[1]:,} features, {store.num_classes} {'labels' if store.multilabel else 'classes'}; "
        f"{splits}"
    )
