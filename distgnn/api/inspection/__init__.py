"""What `distgnn inspect` says about a data set.

Edges and features are read in slices, so memory grows only with the nodes and the held-out examples.
"""

import os
from collections.abc import Iterator
from dataclasses import replace

from distgnn._system import usable_cores
from distgnn._text import one_line, table
from distgnn.api.defaults import choose_data_keys
from distgnn.api.inspection import sizes, splits, structure
from distgnn.api.inspection.schema import schema_lines
from distgnn.api.resolve import given_keys, resolve_config, take_defaults
from distgnn.api.run_data import store_spec_without_run
from distgnn.cluster.stores import verify_store
from distgnn.config import Config, Overrides
from distgnn.graph import Store
from distgnn.storage import is_url
from distgnn.training.tasks.choice import choose_task
from distgnn.training.tasks.task import Options

__all__ = ["describe", "inspect"]

WARNING = "warning: "


def inspect(config: str | os.PathLike[str] | None = None, overrides: Overrides = None) -> Iterator[str]:
    """The lines that describe a config's data, which is prepared first if it has to be."""
    resolved, resumed = resolve_config(config, overrides)
    given = given_keys(config, overrides)
    if resumed is None:
        choose_data_keys(resolved, given)
    spec = store_spec_without_run(resolved, None if resumed is None else resumed.checkpoint)
    need_labels = is_url(resolved.data.cache)  # only a store that can be trained on is uploaded
    store = replace(spec, need_labels=need_labels, show_notes=False).obtain()
    verify_store(store.path, read_all=True)
    if resumed is None:  # the sizes are those of the run that these keys would start
        take_defaults(resolved, store, choose_task(Options(resolved.train, resolved.link), store), given)
    return describe(store, resolved)


def describe(store: Store, config: Config) -> Iterator[str]:
    """Each line comes as soon as it is known, and is safe to print."""
    return map(one_line, _lines(store, config))


def _lines(store: Store, config: Config) -> Iterator[str]:
    yield from schema_lines(store)
    threads = usable_cores()
    degrees = structure.Degrees.count(store, threads)
    task = choose_task(Options(config.train, config.link), store)
    yield from table(structure.summary(store, task, degrees), text_columns=2)
    yield from ["", *table(degrees.rows())]
    yield from ["", *table(splits.summary(store, task))]
    yield from ["", *table(sizes.on_one_host(store, task, config, degrees))]
    if (count := config.cluster.partitions or 1) > 1:
        yield ""
        yield from sizes.by_partition(store, task, config, count, threads)

    doubts = [*splits.doubts(store, task), *structure.doubts(store, task, degrees)]
    notes = sorted(store.notes, key=lambda note: note.startswith(WARNING))
    lines = list(dict.fromkeys([*notes, *(WARNING + doubt for doubt in doubts)]))  # preparing notes some of the same
    yield from ["", *lines]
    if not any(line.startswith(WARNING) for line in lines):
        yield "no warnings"
