"""Reads the labels and the given split of the table that is predicted."""

import numpy as np

from distgnn.data.config import DataConfig
from distgnn.data.contents import Contents
from distgnn.data.examples import NodeRows
from distgnn.data.labels import Labels
from distgnn.data.tables.labels import read_labels
from distgnn.data.tables.splits import given_periods, split_masks
from distgnn.data.tables.values import Values
from distgnn.graph.store import SPLITS


class TargetRows:
    """`labels` and `periods` have an item for each row of the table, or are None where it has no such columns."""

    def __init__(
        self, values: Values | None, labels: list[str], split: list[str], contents: Contents, config: DataConfig
    ) -> None:
        self._values, self._split, self._contents, self.label_columns = values, split, contents, labels
        self.labels: Labels | None = None
        if values is not None and labels:
            self.labels = read_labels(values, labels, config, contents.notes)
            contents.encoding["label"] = {"columns": labels}
            if not config.listed("label"):
                contents.inferred["label"] = labels[0]
        self.periods = None if values is None else given_periods(values, split)
        if config.split is None and len(split) == 1:
            contents.inferred["split"] = split[0]

    def as_nodes(self, first: int) -> NodeRows:
        """Where the rows are the nodes from `first` on. Masks may put a node in several splits."""
        if self.labels is None:
            return NodeRows()
        labels = self.labels.placed(first + np.arange(len(self.labels.values)), self._contents.num_nodes)
        if self._values is None or not self._split:
            return NodeRows(labels)
        masks = split_masks(self._values, {name: self._values.spool.column(name) for name in self._split}, 0)
        return NodeRows(labels, {name: first + np.flatnonzero(mask) for name, mask in zip(SPLITS, masks, strict=True)})
