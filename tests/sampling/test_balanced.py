import numpy as np
import pytest

from distgnn.graph import Seeds
from distgnn.sampling.balanced import Balanced
from distgnn.sampling.schedule import Schedule
from distgnn.training.tasks.classes import Classes
from distgnn.training.tasks.labels import SeveralLabels

pytestmark = pytest.mark.heavy

LABELS = np.repeat([0, 1, 3, -1], [1080, 100, 20, 50])
NODES = np.arange(0, 1200, 2, dtype=np.int32)


def balanced(labels, seed):
    task = (Classes if labels.ndim == 1 else SeveralLabels)(metric="f1", names=list("abc"))
    return Schedule(Balanced(Seeds(NODES[:, None], labels[NODES]), seed, task.groups), 30)


def epoch_of(schedule, epoch):
    steps = range((epoch - 1) * schedule.steps_per_epoch + 1, epoch * schedule.steps_per_epoch + 1)
    return np.stack([schedule.seeds(step).nodes[:, 0] for step in steps])


def test_every_batch_has_each_class_equally_often_and_a_class_repeats_no_node_early():
    seeds = epoch_of(balanced(LABELS, seed=0), 1)
    assert {tuple(np.bincount(LABELS[batch])) for batch in seeds} == {(10, 10, 0, 10)}
    nodes, counts = np.unique(seeds, return_counts=True)
    assert set(nodes) <= set(NODES)
    assert set(zip(LABELS[nodes], counts, strict=True)) == {(0, 1), (1, 4), (3, 20)}


def test_an_epoch_depends_on_its_number_and_the_seed_alone():
    schedule = balanced(LABELS, seed=0)
    epochs = [epoch_of(schedule, epoch) for epoch in range(1, 31)]
    assert set(np.ravel(epochs)) == set(NODES)
    assert np.array_equal(epoch_of(balanced(LABELS, seed=0), 7), epochs[6])
    assert not np.array_equal(epoch_of(balanced(LABELS, seed=1), 7), epochs[6])


def test_several_labels_balance_each_labels_positives_and_the_nodes_without_any():
    labels = np.stack([LABELS == 1, LABELS == 3, LABELS == 9], 1).astype(np.int8)
    assert labels[epoch_of(balanced(labels, seed=0), 1).ravel()].sum(0).tolist() == [200, 200, 0]
