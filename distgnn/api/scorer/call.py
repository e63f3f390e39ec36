"""One call's view of a run: its graph with the added rows, and what is left of its limit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.api.scorer.loaded_run import LoadedRun
from distgnn.data.added.additions import Additions
from distgnn.data.added.changed_rows import PROB, as_graph, changed_rows
from distgnn.data.edge_streams import RELATION, TIME, Edges
from distgnn.errors import ConfigError, RunError
from distgnn.graph import Batch, Seeds, Store
from distgnn.graph.derived import Arrays
from distgnn.graph.half import to_half
from distgnn.sampling.batches import Picked, build_batch, build_timed_batch
from distgnn.sampling.engine import HostEngine
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.history import Change
from distgnn.sampling.overlay import OverlaidRows
from distgnn.sampling.pairs import pair_history
from distgnn.sampling.picker import Picker
from distgnn.sampling.request import HopRequest, evaluation_seed, hop_requests
from distgnn.sampling.rows import rows_at, stored_rows
from distgnn.sampling.schedule import forward_relations, pair_query
from distgnn.training.tasks import known_links
from distgnn.training.tasks.link_search import search_alone
from distgnn.training.tasks.query import Lookup, Reduce
from distgnn.training.tasks.searches import Best, Search

# Seeds of different times share nothing, so they go in batches of about this many entries.
BATCH_ENTRIES = 1 << 19


class TooLarge(Exception):
    """A batch has grown beyond the size from which its caller has another way."""


class Call:
    """A `Predictor` that samples a batch for its seeds, in the caller's thread. `kept` has all nodes' outputs.

    Attributes:
        store: With the added nodes' ids and times.
        at, fanouts: The caller's, if any.
    """

    def __init__(
        self,
        run: LoadedRun,
        added: Additions | None = None,
        fanouts: tuple[int, ...] | None = None,
        at: int | None = None,
        kept: Lookup | None = None,
    ) -> None:
        self.run, self._added, self.at, self._kept = run, added, at, kept
        self.store: Store = run.store if added is None else added.store
        self.fanouts = fanouts
        self._reached = 0
        if added is not None:
            self._check(added)

    def head(self) -> nn.Module:
        assert self.run.head is not None
        return self.run.head

    @torch.inference_mode()
    def outputs(self, nodes: np.ndarray, reduce: Reduce | None = None, hidden: bool = False) -> Lookup:
        assert not hidden
        distinct = np.unique(nodes) if len(nodes) > 0 else np.zeros(1, np.int64)  # an empty table has its columns too
        time = self.store.end_time if self.at is None and self.store.timed else self.at
        batch = self.batch(Seeds(distinct[:, None], times=None if time is None else np.full(len(distinct), time)))
        outputs = _finite(self.forward(batch, self.inputs(batch.input_nodes)))
        table = (outputs if reduce is None else reduce(outputs)).numpy()
        return lambda some: table[np.searchsorted(distinct, some)]

    def searches(self, nodes: np.ndarray) -> Callable[[Search, int], Best]:
        """What is kept holds only for the stored graph after its last edge, with the fanouts of `predict`."""
        is_as_kept = self._added is None and self.at is None and self.fanouts is None
        embeddings = self._kept if self._kept is not None and is_as_kept else self.outputs(nodes)
        return partial(search_alone, decoder=self.head(), embeddings=embeddings)

    def graph_edges(
        self, nodes: np.ndarray, num_relations: int, reverse: bool, before: int | None
    ) -> Iterator[known_links.Edges]:
        store = self.run.store
        yield from known_links.graph_edges(store, nodes[nodes < store.num_nodes], num_relations, reverse, before)
        if self._added is not None:
            src, dst, data = self._added.edges
            forward = np.array(forward_relations(store))
            relations = data.get(RELATION, np.zeros(len(src), int))
            kept = np.isin(relations, forward) & (before is None or data[TIME] < before)
            numbers = np.searchsorted(forward, relations[kept]) % num_relations
            yield from known_links.as_known(store, src[kept], numbers, dst[kept], num_relations, reverse)

    @torch.inference_mode()
    def answers(self, seeds: Seeds, hidden: bool = False) -> np.ndarray:
        assert not hidden
        if len(seeds) == 0:  # a made-up seed gives the width
            one = Seeds(np.zeros((1, seeds.nodes.shape[1]), np.int64), relations=np.zeros(1, np.int32))
            one.times = None if seeds.times is None else np.full(1, np.iinfo(np.int64).min + 1)
            return self.answers(one)[:0]
        try:
            can_halve = len(seeds) > 1 and seeds.times is not None and seeds.times.min() < seeds.times.max()
            batch = self.batch(seeds, BATCH_ENTRIES if can_halve else None)
        except TooLarge:
            assert seeds.times is not None
            times = np.unique(seeds.times)
            is_early = seeds.times < times[len(times) // 2]
            halves = [self.answers(seeds[np.flatnonzero(half)]) for half in (is_early, ~is_early)]
            return np.concatenate(halves)[np.argsort(np.argsort(~is_early, kind="stable"))]
        outputs = self.forward(batch, self.inputs(batch.input_nodes))
        return _finite(self.run.answers(outputs, seeds, self.history(seeds))).numpy()

    def batch(self, seeds: Seeds, most_entries: int | None = None, fanouts: tuple[int, ...] | None = None) -> Batch:
        """Raises TooLarge rather than take more than `most_entries`."""
        run, added, reached = self.run, self._added, self._reached
        nodes = seeds.nodes.ravel().astype(run.store.graph.indices.dtype)
        engine = HostEngine(max(run.store.num_nodes, 0 if added is None else int(added.changed[-1]) + 1), threads=1)
        requests = hop_requests(evaluation_seed(run.data.seed), run.step, fanouts or self.fanouts or run.fanouts)
        try:
            with self._rows() as overlaid:
                rows = _Counted(overlaid, self, None if most_entries is None else reached + most_entries)
                times = seeds.all_times
                if times is None:
                    return build_batch(engine, rows, nodes, requests)
                times = times.astype(np.int64, copy=False)
                return build_timed_batch(engine, rows, nodes, times, requests, degrees=run.picker.gives_degrees)
        except TooLarge:
            self._reached = reached
            raise

    def inputs(self, nodes: np.ndarray) -> np.ndarray:
        """The rows that the model gets for these nodes."""
        learned = self.run.learned
        if learned is None:
            return self._features(nodes)
        vectors = learned.take(nodes)
        return np.hstack([self._features(nodes), vectors]) if self.run.reads_features else vectors

    def _features(self, nodes: np.ndarray) -> np.ndarray:
        run, added = self.run, self._added
        x = run.store.features[nodes if added is None else np.where(nodes < run.store.num_nodes, nodes, 0)]
        if added is not None:
            run.added_features.write(x, nodes, added.store, self._changed_rows, added.changed, self.reach)
        return to_half(x, run.store).astype(np.float32) if run.data.half else x

    def forward(self, batch: Batch, x: np.ndarray) -> Tensor:
        try:
            return self.run.outputs(batch, x)
        except IndexError as error:
            if self._added is None:
                raise
            raise ConfigError(
                f"The run's model failed on the added rows ({error}). If it looks nodes or edges up by number, it has "
                "nothing for new ones: leave those out, or use model.embeddings."
            ) from error

    def history(self, seeds: Seeds) -> np.ndarray | None:
        query = pair_query(seeds, forward_relations(self.store))
        if query is None:
            return None
        over = None if self._added is None else stored_rows(self._picker)
        return pair_history(OverlaidRows(stored_rows(self.run.picker), over), query, self.store.graph.indices.dtype)

    def reach(self, edges: int, most: int | None = None) -> None:
        """Count edges that are about to be read."""
        self._reached += edges
        if most is not None and self._reached > most:
            raise TooLarge
        if self._reached > self.run.limits.edges:
            raise ConfigError(
                f"This call would read {self._reached:,} edges or more, and the limit is {self.run.limits.edges:,}. "
                "Ask about fewer ids, give smaller fanouts=, or raise most_edges."
            )

    def edges_left(self, most: int | None) -> int:
        return min(self.run.limits.edges, self.run.limits.edges if most is None else most) - self._reached

    def _check(self, added: Additions) -> None:
        run, old = self.run, added.changed[added.changed < self.store.num_nodes]
        run.added_features.check()
        if added.store.new_nodes and not run.numbers_new_nodes:
            raise ConfigError("add= has new nodes, but the run's model has weights for each node. Add only edges.")
        self.reach(int((run.store.indptr[old + 1] - run.store.indptr[old]).sum()))

    @contextmanager
    def _rows(self) -> Iterator[OverlaidRows]:
        pickers = [self.run.picker] if self._added is None else [self.run.picker, self._picker]
        with ExitStack() as stack:
            yield OverlaidRows(*(stack.enter_context(rows_at(picker, self.run.step)) for picker in pickers))

    @cached_property
    def _changed_rows(self) -> Edges:
        run, added = self.run, self._added
        assert added is not None
        with run.picker.history.at(run.step) as weights:
            edges, name = added.edges, run.data.sampler.prob
            if weights.changed:
                added_alone = as_graph(run.store, added.changed, edges)
                given = np.ones(len(edges.src)) if name is None else added_alone._edge_column(name, "sampler.prob")
                edges = edges._replace(data={**edges.data, PROB: given})
            return changed_rows(run.store, added.changed, edges, weights.prob if weights.changed else None)

    @cached_property
    def _picker(self) -> Picker:
        """The run's kind of picker, over the changed rows alone."""
        run, rows = self.run, self._changed_rows
        assert self._added is not None
        picker = run.picker.over(as_graph(run.store, self._added.changed, rows))
        if PROB in rows.data:
            picker.change_weights([Change(run.step, None, rows.data[PROB].copy())], run.step)
        return picker


@dataclass(frozen=True)
class _Counted:
    """`GraphRows` that count the most that a pick can take, before it takes anything."""

    rows: OverlaidRows
    call: Call
    most: int | None

    @property
    def unbiased(self) -> bool:
        return self.rows.unbiased

    def pick(self, nodes: np.ndarray, request: HopRequest, times: np.ndarray | None = None) -> Picked:
        run = self.call.run
        bound = len(nodes) * request.fanout * run.store.num_relations
        if not 0 <= bound <= self.call.edges_left(self.most):  # only then is a closer bound worth its time
            sizes = self.rows.sizes(nodes)
            picks = sizes if request.fanout < 0 else request.fanout * np.minimum(sizes, run.store.num_relations)
            bound = int((picks if run.data.sampler.replace else np.minimum(sizes, picks)).sum())
        self.call.reach(bound, self.most)
        picked = self.rows.pick(nodes, request, times)
        self.call.reach(len(picked.sources) - bound)
        return picked

    def totals(self, nodes: np.ndarray, excluded: Exclusion | None = None, times: np.ndarray | None = None) -> Arrays:
        return self.rows.totals(nodes, excluded, times)


def _finite(numbers: Tensor) -> Tensor:
    if not np.isfinite(numbers.numpy()).all():
        raise RunError("The model's output is not finite for this call. Check the size of the added rows' numbers.")
    return numbers
