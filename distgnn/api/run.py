"""A run in progress, and its result."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from distgnn._console import say
from distgnn.api.code_digests import code_digests, edited
from distgnn.api.defaults import choose_data_keys
from distgnn.api.first_weights import first_weights
from distgnn.api.learned import settle_embeddings
from distgnn.api.resolve import (
    Resumed,
    given_keys,
    resolve_config,
    resolve_own,
    resolve_spec,
    resolve_task,
    take_defaults,
)
from distgnn.api.result import Result
from distgnn.api.run_data import ids_to_save, store_spec, trained_on, warm_started
from distgnn.api.saved import read_saved
from distgnn.cluster import open_cluster
from distgnn.cluster.stores import StoreSpec
from distgnn.config import Overrides, differences, to_yaml
from distgnn.errors import ConfigError, RunError, WorkerLost
from distgnn.graph import Graph, Outline
from distgnn.graph.store import title_of
from distgnn.sampling.arguments import checked_int
from distgnn.sampling.history import Change
from distgnn.storage import is_url
from distgnn.training.coordinator import Coordinator
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.migration import format_1_metric
from distgnn.training.folder.run_files import checkpoints_in
from distgnn.training.folder.run_folder import RunFolder, new_folder
from distgnn.training.plan import Plan
from distgnn.training.tasks.task import SCORED_SPLITS, Task
from distgnn.training.verdict import summary
from distgnn.training.workers import Own


class Run:
    """`train()` in stages, for changing edge weights on the way. Use it in a `with` block, which ends its workers.

    Attributes:
        dir: The run folder: a Path, or the URL of one on S3.
        steps_per_epoch: The steps in an epoch.
        last_step: Where the run ends unless it stops early: after `train.epochs`, or at `run.max_steps`.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        overrides: Overrides = None,
        *,
        model: Any = None,
        loss: Callable[..., Any] | None = None,
        optimizer: Callable[..., Any] | None = None,
        graph: Any = None,
    ) -> None:
        self._stack, self._closed = ExitStack(), False
        self._coordinator: Coordinator | None = None
        self._result: Result | None = None
        self._locked: dict[str, RunFolder] = {}
        with self._closing_on_error():
            own, has_graph = Own(model, loss, optimizer), graph is not None
            self._config, resumed = resolve_config(config, overrides, self._stack, own, has_graph, self._latest_in)
            folder = None if self._config.run.dir is None else self._lock(self._config.run.dir)
            self._is_told_to_resume = resumed is not None
            self._resumed = self._starting_point(folder, resumed)
            self._open(folder, resolve_own(self._config, own), graph, given_keys(config, overrides, own))

    def _latest_in(self, location: str) -> Checkpoint | None:
        if not is_url(location) and not checkpoints_in(Path(location)):
            return None  # no folder is made before the config has been checked
        return self._lock(location).read_latest()

    def _starting_point(self, folder: RunFolder | None, resumed: Resumed | None) -> Resumed | None:
        """The run folder's own checkpoint comes before the one that `resume` names."""
        if folder is not None and (latest := folder.read_latest()) is not None:
            here, step = str(folder.location), latest.step
            if resumed is not None and resumed.location == here and resumed.checkpoint.step != step:
                raise RunError(f"{here} has gone on to step {step}. To go back, choose another run.dir.")
            if resumed is not None and step < resumed.checkpoint.step:
                raise RunError(f"{here} already holds a run, at step {step}. Choose another run.dir.")
            # A run that was killed as it moved here may not have brought its records yet.
            if resumed is not None and resumed.location != here and resumed.checkpoint.step == step:
                resumed = Resumed(latest, here, resumed.folder, resumed.shards)
            else:
                resumed = Resumed(latest, here, folder.path, folder.shards)
        elif folder is not None:
            folder.check_unused()
        if resumed is not None and (changed := differences(resumed.checkpoint.config, self._config)):
            raise _another_run(resumed.location, "; ".join(changed))
        return resumed

    def _open(self, folder: RunFolder | None, own: Own, graph: Any, given: dict[str, Any]) -> None:
        config, resumed = self._config, self._resumed
        self._cluster = self._stack.enter_context(open_cluster(config.cluster))
        device = self._cluster.device(config.train.device)
        earlier = None
        if resumed is not None:
            config.train.init_from = resumed.checkpoint.config["train"].get("init_from")  # it applied at the start
        elif config.train.init_from is not None:
            earlier = read_saved("train.init_from", config.train.init_from)
        if resumed is None:
            choose_data_keys(config, given, graph)
        wanted = store_spec(config, graph, None if resumed is None else resumed.checkpoint)
        if earlier is not None:
            wanted = warm_started(wanted, earlier.checkpoint)
        store = self._cluster.prepare(wanted)
        if resumed is not None:
            _require_same_data(resumed, wanted, store)
            if resumed.checkpoint.target is None and config.eval.metric is None:
                config.eval.metric = format_1_metric(store, resumed.checkpoint.encoding, config.data.name)
        task = resolve_task(config, store)
        say(_describe(store, task))
        if resumed is None:  # a run that has begun cannot change its metric
            task.check(store)
            task = take_defaults(config, store, task, given)
            settle_embeddings(config, store, task, earlier)
        code = code_digests([own.model, own.loss, own.optimizer, task])
        self._notice_edits(code)
        _introduce(task, store, config.train.batch_size)
        spec = resolve_spec(config, store, device, own, task)
        initial = first_weights(spec, earlier)
        self._folder = folder or self._lock(new_folder(Path("runs").absolute()))
        self.dir: Any = self._folder.location
        config.run.dir = str(self.dir)
        dataclasses.replace(wanted, run_dir=config.run.dir).keep(store)
        say(f"run: {self.dir}" + (f", going on from step {self.step:,}" if resumed else ""))

        self.steps_per_epoch = spec.steps_per_epoch
        self._plan = Plan(
            spec=spec,
            eval=config.eval,
            run=config.run,
            max_retries=config.cluster.max_retries,
            config=dataclasses.asdict(config),
            initial=initial,
            initial_rows=None if earlier is None or earlier.rows is None else (earlier.rows, earlier.shards),
            ids=ids_to_save(config, store),
            code=code,
        )
        self.last_step = min(self._plan.last_step, config.run.max_steps or self._plan.last_step)
        saved = self._folder.read_result()
        if saved is not None and saved["step"] == self.step and self._has_ended():
            self._conclude(saved)

    def _notice_edits(self, code: dict[str, str]) -> None:
        """A command that is run again after an edit means a new experiment. `resume=` may follow a mended bug."""
        if self._resumed is None:
            return
        names = ", ".join(edited(self._resumed.checkpoint.code, code))
        if not names:
            return
        folder = self._resumed.location
        if not self._is_told_to_resume:
            raise RunError(
                f"{folder} holds another run: {names} has been edited since.\n"
                f"Choose another run.dir, or go on with the edited code by resume={folder}."
            )
        say(f"warning: {names} has been edited since step {self.step:,}, and the run goes on with the new code")

    @cached_property
    def graph(self) -> Graph:
        """The graph that the run samples. On a cluster, this brings the whole store to this host."""
        return self._cluster.whole_store().graph

    @property
    def step(self) -> int:
        """The steps done so far."""
        if self._coordinator is not None:
            return self._coordinator.step
        return self._resumed.checkpoint.step if self._resumed else 0

    def train(self, until: int) -> None:
        """Run the steps up to `until`, or to `last_step` if that comes first."""
        until = min(checked_int("until", until, 0), self.last_step)
        if until > self.step and not self._has_ended():
            with self._closing_on_error():
                self._started().train(until)

    def set_weights(self, weights: Any, edges: Any = None, *, step: int | None = None) -> None:
        """Change sampling probabilities from `step` on (default: the next), as a sampler's `set_weights` does.

        An edge's id is its place in the input, and stands for its added reverse too. The change is in a checkpoint
        when this returns.
        """
        if self._config.sampler.pick == "index":
            raise ConfigError("sampler.pick=index needs fixed weights. To change them, use auto or rejection.")
        if self._result is not None:
            raise RunError("The run has finished. Resume it with more train.epochs to go on.")
        step = self.step + 1 if step is None else checked_int("step", step, self.step + 1)
        change = Change.checked(self._plan.spec.data.store, weights, edges, step)
        with self._closing_on_error():
            self._started().change_weights([change])

    def finish(self) -> Result:
        """Run the remaining steps, and score the best model unless `run.max_steps` stopped the run early."""
        self.train(self.last_step)
        with self._closing_on_error():
            if self._result is None and self._has_ended():
                self._conclude(self._started().finish())
            elif self._result is None and (self._coordinator or not checkpoints_in(self._folder.path)):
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
            folder, resumed = self._folder, self._resumed
            if resumed is not None:
                folder.copy_shards(resumed.checkpoint, resumed.shards)
            workers = self._stack.enter_context(self._cluster.workers(self._plan.spec))
            coordinator = Coordinator(self._plan, workers, folder, resumed.checkpoint if resumed else None)
            self._stack.callback(coordinator.close)
            coordinator.start()
            folder.rewind(self.step, resumed.folder if resumed else folder.path, resumed.shards if resumed else None)
            folder.write_config(to_yaml(self._config))
            self._coordinator = coordinator
        return self._coordinator

    def _conclude(self, record: Mapping[str, Any]) -> None:
        self._result = Result.of_finished(self.dir, record)
        for line in summary(record):
            say(line)

    def _has_ended(self) -> bool:
        if self._coordinator is not None:
            return self._coordinator.ended
        best = self._resumed.checkpoint.best if self._resumed and not self._resumed.checkpoint.due else None
        return self.step >= self._plan.last_step or self._plan.stops_early(self.step, best)

    def _lock(self, location: str | Path) -> RunFolder:
        if str(location) not in self._locked:
            self._locked[str(location)] = folder = RunFolder.open(location)
            self._stack.callback(folder.close)
        return self._locked[str(location)]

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


def _require_same_data(resumed: Resumed, wanted: StoreSpec, store: Outline) -> None:
    data = trained_on(resumed.checkpoint)
    if data.is_in(store):
        return
    changed = data.changed_keys(wanted.config)
    if changed:
        raise _another_run(resumed.location, f"it was trained on other data ({'; '.join(changed)})")
    place = wanted.stored()
    if place is not None:
        going_on = f"Go on with the data that it began with, by data.path={place}"
    else:
        going_on = (
            "Its store is gone, and the input has changed or is read otherwise since an upgrade. "
            "Name a copy of that store with data.path"
        )
    raise RunError(
        f"{resumed.location} holds another run: it was trained on other data than {store.name} now holds.\n"
        f"{going_on}, or start from its weights with another run.dir and train.init_from={resumed.location}."
    )


def _another_run(folder: str, difference: str) -> RunError:
    return RunError(
        f"{folder} holds another run: {difference}.\n"
        "Undo that to go on with it, or start afresh: another run.dir, and no resume."
    )


def _describe(store: Outline, task: Task) -> str:
    splits = " / ".join(f"{len(seeds):,} {split}" for split, seeds in store.seeds.items())
    return (
        f"data: {title_of(store)}; {store.num_nodes:,} nodes, {store.num_edges:,} edges, "
        f"{store.num_features:,} features, {task.title}; {splits}"
    )


def _introduce(task: Task, store: Outline, batch_size: int) -> None:
    for warning in task.warnings(store, batch_size):
        say(f"warning: {warning}")
    guesses = [f"{task.guessing(store, name):.4f} on {name}" for name in SCORED_SPLITS if len(store.seeds[name]) > 0]
    if guesses:
        say(f"metric: {task.metric}; always guessing would score {' and '.join(guesses)}")
