"""Decides which rows are examples of which split, and when each is asked. Tables and data in memory share this."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from distgnn.data.config import CUT_KEYS, DataConfig
from distgnn.data.contents import Contents, Request, Timeline
from distgnn.data.draws import Purpose, deal, deal_to_each, draw
from distgnn.data.edge_streams import NEVER
from distgnn.data.labels import Labels
from distgnn.data.node_split import split_mask, split_nodes
from distgnn.data.times import (
    ALWAYS,
    GivenTimes,
    choose_clock,
    given_cuts,
    periods_of,
    splits_among,
    time_between,
    time_cuts,
    with_span,
)
from distgnn.errors import ConfigError
from distgnn.graph.clock import END_OF_TIME
from distgnn.graph.store import SPLITS


@dataclass
class EdgeRows:
    """What is known of each edge, in the order in which `ends` yields their `(src, dst)` arrays.

    Attributes:
        times: Ticks.
        periods: As PERIOD. A reader sets them where the data comes with a split, and `settle` where it draws one.
        is_target: Whether an edge is of the kind that is predicted. Default: all are.
        seen_in_training: Set by `settle`: the edges that anything may be fitted on.
    """

    ends: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
    count: int
    times: np.ndarray | None = None
    periods: np.ndarray | None = None
    labels: Labels | None = None
    is_target: np.ndarray | None = None
    seen_in_training: np.ndarray | None = None


@dataclass(frozen=True)
class NodeRows:
    """`times` are when the nodes are asked if `is_asked_then`, and else when they appeared."""

    labels: Labels | None = None
    splits: Mapping[str, np.ndarray] | None = None
    times: GivenTimes | None = None
    is_asked_then: bool = False


def settle(contents: Contents, request: Request, nodes: NodeRows, edges: EdgeRows, times: GivenTimes | None) -> None:
    """Set the contents' timeline and the nodes' labels and splits, and fill in `edges`. `times` are the edges'."""
    config = request.config
    config.refuse(["label_delay"], "it needs data.tables, and a labelled data.target that has a time")
    if times is not None:
        contents.timeline = _timeline(contents, request, nodes, edges, times)
    if contents.timeline is None:
        config.refuse(("node_time", *CUT_KEYS), "it needs data.time, the edge table's column of times")
    elif config.structural:
        config.refuse(["structural"], "under time, models count a node's earlier edges")

    if nodes.labels is not None and contents.timeline is not None:
        _split_timed_nodes(contents, contents.timeline, nodes, config)
    elif nodes.labels is not None:
        split_nodes(contents, nodes.labels, nodes.splits, config)
    elif not request.scoring and (edges.labels is not None or (request.task == "link" and edges.times is not None)):
        _split_edges(contents, request, edges)

    timeline = contents.timeline
    if timeline is not None and edges.times is not None:
        seen = edges.times < timeline.train_until
        edges.seen_in_training = seen if edges.periods is None else seen & (edges.periods == 0)
        if request.like is None:
            timeline.clock = with_span(timeline.clock, edges.times[edges.seen_in_training])
    elif request.task == "link" and not request.scoring and contents.schema.is_typed:
        edges.seen_in_training = _untimed_training_links(contents, edges, config)
    elif edges.periods is not None:
        edges.seen_in_training = edges.periods == 0


def _timeline(contents: Contents, request: Request, nodes: NodeRows, edges: EdgeRows, times: GivenTimes) -> Timeline:
    clock = choose_clock([times] if nodes.times is None else [times, nodes.times], request.like)
    edges.times = times.ticks(clock)
    first_times, start = np.full(contents.num_nodes, END_OF_TIME), 0
    for src, dst in edges.ends():
        some = edges.times[start : start + len(src)]
        for ends in (src, dst):
            np.minimum.at(first_times, ends.astype(np.int64), np.where(some == ALWAYS, END_OF_TIME, some))
        start += len(src)
    timeline = Timeline(clock, first_times, np.full(contents.num_nodes, END_OF_TIME))
    timeline.horizon = int(given_cuts(request.config, clock)[-1])
    if nodes.times is not None:
        ticks, timeline.nodes_have_times = nodes.times.ticks(clock), True
        if request.task == "node" and nodes.is_asked_then:
            timeline.node_times[: len(ticks)] = ticks
        if request.task == "node":  # the column alone decides the split
            timeline.first_edges = first_times.copy()
            first_times[:] = END_OF_TIME
        np.minimum(first_times[: len(ticks)], ticks, out=first_times[: len(ticks)])
    return timeline


def _split_timed_nodes(contents: Contents, timeline: Timeline, nodes: NodeRows, config: DataConfig) -> None:
    labels, splits, notes = nodes.labels, nodes.splits, contents.notes
    assert labels is not None
    by_time = splits is None and config.split != "random"
    if by_time:
        if nodes.times is None:
            notes.append("a node's time is that of its first edge; data.node_time names a column instead")
        if lacking := int((labels.known & (timeline.first_times == END_OF_TIME)).sum()):
            notes.append(f"warning: {lacking:,} labelled nodes have no time, and are in no split")
        cuts = time_cuts(config, "node", timeline.clock, timeline.first_times[labels.known], notes)
        periods = periods_of(timeline.first_times, cuts)
        splits = {name: np.flatnonzero(periods == period) for period, name in enumerate(SPLITS)}
    else:
        config.refuse(["node_time"], "data.split assigns the nodes")
        cuts = given_cuts(config, timeline.clock)
        if splits is not None and config.split != "random" and config.train_until is None and not nodes.is_asked_then:
            cuts = np.minimum(cuts, _cuts_between(splits, timeline, notes))
    times = timeline.first_times if by_time or nodes.is_asked_then else None
    split_nodes(contents, labels, splits, config, by_time, times)
    for name, cut in zip(SPLITS, cuts, strict=True):
        members = split_mask(contents, name)
        timeline.node_times[members] = np.minimum(timeline.node_times[members], cut)
    if (unlabelled := contents.unlabelled_test) is not None:
        timeline.node_times[unlabelled] = np.minimum(timeline.node_times[unlabelled], timeline.horizon)
    asked = timeline.node_times[split_mask(contents, "train")]
    timeline.train_until = int(asked.max()) if len(asked) else END_OF_TIME
    if nodes.is_asked_then:
        notes.append("each node is asked at its own time, and sees only earlier edges")
    elif cuts[0] == END_OF_TIME and config.time is not None:
        raise ConfigError(
            "The nodes are split but have no times, so each would see all edges despite data.time. Set "
            "data.train_until and data.valid_until, or data.time=none."
        )
    elif cuts[0] == END_OF_TIME:
        notes.append(
            "warning: all nodes are asked after the last edge. If labels tell of later events, set data.train_until "
            "and data.valid_until"
        )


def _cuts_between(splits: Mapping[str, np.ndarray], timeline: Timeline, notes: list[str]) -> np.ndarray:
    """A split ends where the later ones' nodes begin to appear, or if no time tells them apart, where those end."""
    times = [timeline.first_times[splits[name]] for name in SPLITS]
    times = [np.sort(each[each != END_OF_TIME]) for each in times]
    valid_until = time_between(times[:2], times[2:])
    train_until = min(time_between(times[:1], times[1:]), valid_until)
    if train_until < END_OF_TIME:
        notes.append(f"the split follows time, so training sees only edges before {timeline.clock.shown(train_until)}")
    return np.array([train_until, valid_until, END_OF_TIME])


def _split_edges(contents: Contents, request: Request, edges: EdgeRows) -> None:
    config, timeline = request.config, contents.timeline
    is_example = np.ones(edges.count, bool) if edges.is_target is None else edges.is_target.copy()
    if edges.labels is not None:
        is_example &= edges.labels.known
        contents.notes.append(f"labels of edges: {edges.labels}")
        if not edges.labels.has_two_classes:
            config.refuse(["positive"], "the labels are not two classes")
    is_drawn = config.split == "random" or timeline is None

    if edges.periods is not None:
        config.refuse(CUT_KEYS[:2], "the split is given")
        given = splits_among(edges.periods[is_example])
        periods, shares, how = edges.periods, config.shares(request.task, given), "as given"
    elif is_drawn:
        config.refuse(CUT_KEYS[:2], "data.split=random draws the split")
        periods, shares, how = np.zeros(edges.count, np.int8), config.shares(request.task), "at random, by pair"
    else:
        assert timeline is not None
        assert edges.times is not None
        cuts = time_cuts(config, request.task, timeline.clock, edges.times[is_example], contents.notes)
        periods, shares, how = periods_of(edges.times, cuts), (0.0, 0.0), "by time"
        if config.train_until is not None:
            shares = config.shares(request.task, splits_among(periods[is_example]))

    divided = is_example & (periods == 0)
    if any(shares) and is_drawn:
        periods[divided] = deal_to_each(_pair_bits(contents, edges, config.split_seed)[divided], shares)
    elif any(shares) and edges.times is not None:  # the latest of the training rows
        ordered = np.append(np.sort(edges.times[divided]), END_OF_TIME)
        cuts = ordered[[round((len(ordered) - 1) * share) for share in (1 - sum(shares), 1 - shares[1], 1)]]
        periods[divided] = periods_of(edges.times[divided], cuts)
    if request.task == "edge" and not (any(shares) and is_drawn):
        config.refuse(["split_seed"], "no split is drawn at random, unless data.split=random")

    if edges.is_target is not None and edges.periods is None and not is_drawn:
        periods[~edges.is_target] = 0  # time alone keeps these from earlier examples
    edges.periods = periods
    if timeline is not None and edges.times is not None:
        asked = edges.times[is_example & (periods == 0)]
        timeline.train_until = int(asked.max()) + 1 if len(asked) else END_OF_TIME
    counts = np.bincount(periods[is_example], minlength=NEVER + 1)
    shown = ", ".join(f"{count:,} {name}" for name, count in zip(SPLITS, counts, strict=False))
    contents.notes.append(f"edges split {how}: {shown}")
    if counts[NEVER]:
        contents.notes.append(f"{counts[NEVER]:,} edges are in no split")


def _untimed_training_links(contents: Contents, edges: EdgeRows, config: DataConfig) -> np.ndarray:
    """The edges that `write_links` will draw for training, by the same bits."""
    given = None if edges.periods is None else splits_among(edges.periods)
    is_drawn = deal(_pair_bits(contents, edges, config.split_seed), config.shares("link", given)) == 0
    return is_drawn if edges.periods is None else is_drawn & (edges.periods == 0)


def _pair_bits(contents: Contents, edges: EdgeRows, seed: int) -> np.ndarray:
    """The same for a pair's repeats and its reverse."""
    hashes = contents.node_hashes()
    parts = [draw(seed, Purpose.PAIR_SPLIT, hashes[src] + hashes[dst]) for src, dst in edges.ends()]
    return np.concatenate([np.empty(0, np.uint64), *parts])
