"""Splits the labelled nodes for training, validation and test."""

from collections.abc import Mapping

import numpy as np

from distgnn.data.config import DataConfig
from distgnn.data.contents import Contents
from distgnn.data.draws import Purpose, deal_by_class, deal_to_each, draw, id_hashes
from distgnn.data.labels import FEW_CLASSES, Labels
from distgnn.data.times import deal_by_time
from distgnn.graph.store import SPLITS

FEWEST_TO_SPARE = 20  # training nodes, for some of them to become validation unasked


def split_nodes(
    contents: Contents,
    labels: Labels,
    given: Mapping[str, np.ndarray] | None,
    config: DataConfig,
    by_time: bool = False,
    times: np.ndarray | None = None,
) -> None:
    """Set the labels and the splits. `given` has the rows in each split, where the data or its times say so.

    With the nodes' `times`, a split that `given` lacks takes the latest of its training nodes.
    """
    if not labels.has_two_classes:
        config.refuse(["positive"], "the labels are not two classes")
    known, how = labels.known, "by time" if by_time else "as given"
    if given is None or config.split == "random":
        splits = {"train": np.flatnonzero(known), "valid": np.empty(0, np.int64), "test": np.empty(0, np.int64)}
        shares, how = config.shares("node"), "at random, by id"
    elif by_time and config.train_until is None:  # the shares have set the cuts
        splits, shares = dict(given), (0.0, 0.0)
    else:
        splits = _without_overlap(contents, given, known)
        shares = config.shares("node", [name for name in SPLITS if known[splits[name]].any()])
        if config.valid_share is None and (contents.has_own_recipes or len(splits["train"]) < FEWEST_TO_SPARE):
            shares = 0.0, shares[1]
    if any(shares):
        nodes, periods = np.flatnonzero(np.bincount(splits["train"])), None
        if given is not None and config.split != "random" and times is not None:
            periods = deal_by_time(times[nodes], shares)
        if periods is None:
            bits = draw(config.split_seed, Purpose.NODE_SPLIT, id_hashes(contents.all_ids().take(nodes)))
            periods = _deal_labelled(bits, shares, labels.at(nodes))
        splits["train"] = nodes[:0]
        splits = {name: np.append(splits[name], nodes[periods == period]) for period, name in enumerate(SPLITS)}
    else:
        config.refuse(["split_seed"], "no split is drawn at random, unless data.split=random")
    contents.labels, contents.splits = labels, splits
    if how == "as given":
        contents.unlabelled_test = splits["test"][~known[splits["test"]]]
    contents.notes.append(f"labels: {labels}")
    if not known.all():
        contents.notes.append(f"{(~known).sum():,} nodes have no label, and are left out of losses and scores")
    masks = {name: split_mask(contents, name) for name in SPLITS}
    contents.notes.append(f"nodes split {how}: {', '.join(f'{mask.sum():,} {name}' for name, mask in masks.items())}")
    if unused := int((known & ~(masks["train"] | masks["valid"] | masks["test"])).sum()):
        contents.notes.append(f"{unused:,} labelled nodes are in no split")
    contents.notes += [f"warning: the {name} split has no labelled node" for name in SPLITS if not masks[name].any()]


def _without_overlap(contents: Contents, given: Mapping[str, np.ndarray], known: np.ndarray) -> dict[str, np.ndarray]:
    """A node that several splits have goes to the latest, so that none is scored on what it was fitted to."""
    splits = {}
    is_later, is_disputed = np.zeros((2, contents.num_nodes), bool)
    for name in reversed(SPLITS):
        nodes = given[name]
        is_disputed[nodes[is_later[nodes]]] = True
        splits[name] = nodes[~is_later[nodes]]
        is_later[nodes] = True
    if disputed := int((is_disputed & known).sum()):
        contents.notes.append(f"warning: splits overlap in {disputed:,} nodes; each went to the later one")
    return {name: splits[name] for name in SPLITS}


def _deal_labelled(bits: np.ndarray, shares: tuple[float, float], labels: Labels) -> np.ndarray:
    classes = labels.values
    if labels.has_two_classes:
        return deal_by_class(bits, shares, classes)
    periods = deal_to_each(bits, shares)
    if labels.kind == "class" and len(labels.names) <= FEW_CLASSES:  # a class cannot be learned from no node
        for untrained in np.setdiff1d(classes[classes >= 0], classes[periods == 0]):
            members = np.flatnonzero(classes == untrained)
            periods[members[bits[members].argmax()]] = 0
    return periods


def split_mask(contents: Contents, name: str) -> np.ndarray:
    """The labelled nodes of a split."""
    mask = np.zeros(contents.num_nodes, bool)
    if contents.labels is not None and contents.splits is not None:
        mask[contents.splits[name]] = True
        mask &= contents.labels.known
    return mask


def training_mask(contents: Contents) -> np.ndarray:
    """The nodes to fit on: the training nodes, or where there are none, all that training's time has."""
    mask, timeline = split_mask(contents, "train"), contents.timeline
    if not mask.any() and timeline is not None:
        mask = timeline.first_times < timeline.train_until
    return mask if mask.any() else ~mask
