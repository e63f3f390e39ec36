"""Splits the rows of a database's target, and decides when each is asked."""

import numpy as np

from distgnn.data.config import CUT_KEYS, DataConfig
from distgnn.data.contents import Contents, Questions, Request
from distgnn.data.draws import Purpose, deal_by_class, deal_to_each, draw, id_hashes
from distgnn.data.edge_streams import NEVER
from distgnn.data.times import MOST_LATE_SHARE, deal_by_time, given_cuts, periods_of, splits_among
from distgnn.errors import DataError
from distgnn.graph.clock import END_OF_TIME, Clock
from distgnn.graph.store import SPLITS

TRAIN, VALID, TEST = range(len(SPLITS))
LACKING = "are left out, as they lack a link or a time"  # ends the note that counts such rows of the target


def settle_questions(contents: Contents, request: Request, questions: Questions) -> None:
    """Set the contents' questions and labels, the ends of its timeline, and the questions' `periods` and `asked_at`."""
    config, timeline, labels = request.config, contents.timeline, questions.labels
    contents.questions, contents.labels = questions, labels
    if timeline is None:
        config.refuse((*CUT_KEYS, "label_delay"), "no table has a time")
        questions.times = None
    elif questions.times is None:
        config.refuse(["label_delay"], "the target has no time")
    contents.encoding["questions"] = {"in_graph": questions.in_graph, "timed": questions.times is not None}

    if labels is None or request.scoring:
        questions.periods = np.full(len(questions.nodes), NEVER, np.int8)
    else:
        if not labels.has_two_classes:
            config.refuse(["positive"], "the labels are not two classes")
        contents.notes.append(f"labels: {labels}")
        questions.periods = _split(contents, config, questions, labels.known)
    if timeline is not None:
        _set_times(contents, config, questions)


def start_of_test(questions: Questions) -> int:
    """The time from which on all settled questions are test rows, or END_OF_TIME if the split does not go by time."""
    times, periods = questions.times, questions.periods
    if times is None or periods is None:
        return END_OF_TIME
    start = int(times[periods == TEST].min(initial=END_OF_TIME))
    return END_OF_TIME if (times[periods < TEST] >= start).any() else start


def _split(contents: Contents, config: DataConfig, questions: Questions, is_labelled: np.ndarray) -> np.ndarray:
    times, given, notes = questions.times, questions.periods, contents.notes
    clock = None if contents.timeline is None else contents.timeline.clock
    is_cut = times is not None and config.train_until is not None
    if is_cut and config.split is not None:
        config.refuse(CUT_KEYS[:2], "data.split assigns the rows")

    if is_cut:
        assert times is not None
        assert clock is not None
        periods, how = periods_of(times, given_cuts(config, clock)[:TEST]), "by time"
    elif given is not None and config.split != "random":
        periods, how = given.astype(np.int8), "as given"
    else:
        periods, how = np.full(len(is_labelled), TRAIN, np.int8), ""
    contents.unlabelled_test = np.flatnonzero((periods == TEST) & ~is_labelled)
    periods[~is_labelled] = NEVER
    task = "node" if questions.nodes.shape[1] == 1 else "edge"
    shares, divided = config.shares(task, splits_among(periods) if how else None), periods == TRAIN
    if not divided.any():
        return periods

    by_time = None if times is None or config.split == "random" else deal_by_time(times[divided], shares)
    if by_time is None and any(shares):
        periods[divided] = _deal_by_key(contents, questions, divided, shares, config.split_seed)
        how = how or "at random, by key"
    else:
        config.refuse(["split_seed"], "no split is drawn at random, unless data.split=random")
        if by_time is not None:
            periods[divided] = by_time
        how = how or "by time"
    if times is not None and clock is not None and config.label_delay is not None:
        cut = int(given_cuts(config, clock)[TRAIN]) if is_cut else END_OF_TIME
        _leave_out_unripe(periods, times, clock.duration(config.label_delay, "data.label_delay"), cut, notes)

    counts = [f"{np.count_nonzero(periods == period):,} {name}" for period, name in enumerate(SPLITS)]
    notes.append(f"questions split {how}: {', '.join(counts)}")
    if times is not None and clock is not None:
        notes.append(_spans(periods, times, clock))
    if unlabelled := np.count_nonzero(~is_labelled):
        notes.append(f"{unlabelled:,} rows have no label, and are left out of losses and scores")
    return periods


def _deal_by_key(
    contents: Contents, questions: Questions, chosen: np.ndarray, shares: tuple[float, float], seed: int
) -> np.ndarray:
    """All questions about the same nodes go to one split. Where there are two classes, each split gets both."""
    hashes, ids = np.zeros(np.count_nonzero(chosen), np.uint64), contents.all_ids()
    for nodes in questions.nodes[chosen].T:
        hashes += draw(0, Purpose.ID, id_hashes(ids.take(nodes)))
    bits, firsts, places = np.unique(draw(seed, Purpose.NODE_SPLIT, hashes), return_index=True, return_inverse=True)
    labels = questions.labels
    if labels is not None and labels.has_two_classes:
        return deal_by_class(bits, shares, labels.values[chosen][firsts])[places]
    return deal_to_each(bits, shares)[places]


def _leave_out_unripe(periods: np.ndarray, times: np.ndarray, delay: int, cut: int, notes: list[str]) -> None:
    """A label that is known only after the first held-out question was asked says something about that one's future."""
    is_held_out, is_training = (periods == VALID) | (periods == TEST), periods == TRAIN
    start = times[is_held_out].min(initial=cut)
    if start == END_OF_TIME or delay == 0:
        return
    if np.mean(times[is_training] >= start) > MOST_LATE_SHARE:
        notes.append("warning: the split does not follow time, so training and held-out labels cover the same days")
        return
    is_unripe = is_training & (times > int(start) - delay)
    if np.array_equal(is_unripe, is_training):
        raise DataError(
            "With this data.label_delay, no training label is known by the first held-out question. "
            "Check the delay, or split at a later time."
        )
    periods[is_unripe] = NEVER
    if is_unripe.any():
        notes.append(f"{is_unripe.sum():,} rows stay out of training, as their labels reach into the next split")


def _spans(periods: np.ndarray, times: np.ndarray, clock: Clock) -> str:
    of_splits = {name: times[periods == period] for period, name in enumerate(SPLITS)}
    spans = [f"{name} {clock.shown(t.min())} to {clock.shown(t.max())}" for name, t in of_splits.items() if len(t)]
    return f"asked: {', '.join(spans)}"


def _set_times(contents: Contents, config: DataConfig, questions: Questions) -> None:
    timeline, periods = contents.timeline, questions.periods
    assert timeline is not None
    assert periods is not None
    cuts = given_cuts(config, timeline.clock)
    timeline.horizon = int(cuts[TEST])
    if questions.times is None:
        questions.asked_at = cuts[np.minimum(periods, TEST)]
        if cuts[TRAIN] == END_OF_TIME and (periods == TRAIN).any():
            contents.notes.append(
                "warning: the target has no time, so each of its rows sees the whole database. If labels tell of "
                "later events, give it a column of times, or set data.train_until and data.valid_until"
            )
    else:
        questions.asked_at = np.minimum(questions.times, timeline.horizon)
        if frozen := np.count_nonzero(questions.times > timeline.horizon):
            contents.notes.append(f"{frozen:,} later rows see the database as of {timeline.clock.shown(cuts[TEST])}")
    if (periods == TRAIN).any():
        last = int(questions.asked_at[periods == TRAIN].max())
        timeline.train_until = min(last + questions.in_graph, timeline.horizon)
