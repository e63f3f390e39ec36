"""Drives a task by hand, with a table of outputs in place of a model."""

import numpy as np
import torch

from distgnn.training.tasks.task import Step, finished


class TableModel:
    """`widths` are those of the tables that it was asked for, and `most_rows` is the largest lookup."""

    def __init__(self, table, nodes, head=None, splits=("valid",)):
        self.table, self.nodes, self.head = torch.as_tensor(table), nodes, head
        self.splits, self.widths, self.most_rows = splits, [], 0

    def outputs(self, reduce=None):
        yield from ()
        rows = self.table[self.nodes]
        rows = (rows if reduce is None else reduce(rows)).numpy()
        self.widths.append(rows.shape[1])

        def look_up(wanted):
            assert np.isin(wanted, self.nodes).all()
            self.most_rows = max(self.most_rows, len(wanted))
            return rows[np.searchsorted(self.nodes, wanted)]

        return look_up


def scored(task, store, table, splits=("valid", "test"), every_metric=True):
    model = TableModel(table, task.scored_nodes(store, list(splits)), task.build_head(), splits)
    return finished(task.score(model, store, list(splits), every_metric))


def summed_loss(task, outputs, seeds, own=None):
    return task.loss(Step(outputs, seeds, torch.from_numpy, task.build_head(), own))
