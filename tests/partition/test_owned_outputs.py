"""Exact inference on several hosts, where each row of a layer's outputs stays with its owner."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from distgnn import train
from distgnn.errors import RunError, WorkerLost
from distgnn.partition.scratch import ScratchFile
from distgnn.training import final_outputs, inference
from distgnn.training.group import Group
from distgnn.training.layer_outputs import HostOutputs
from tests.partition.threads import use_threads
from tests.support import SMALL

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SHORT = SMALL | {"train.epochs": 1, "train.batch_size": 1000, "train.precision": "float64", "eval.metric": "auroc"}


def unnamed_bytes(root):
    """By the name of their folder, the sizes of the files under `root` that are open but have no name."""
    files = {}
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # closed meanwhile
            path, status = descriptor.readlink(), descriptor.stat()
            if path.is_relative_to(root) and status.st_nlink == 0:
                files[status.st_ino] = path.parent.name, status.st_size
    sizes = Counter()
    for folder, size in files.values():
        sizes[folder] += size
    return sizes


def test_each_of_four_hosts_needs_under_four_tenths_of_one_hosts_scratch_for_the_same_scores(monkeypatch, tmp_path):
    seen, reduce = [], Group.max

    def reduce_and_measure(group, tensor):  # a layer ends with one of these, while it and its input are whole
        reduce(group, tensor)
        seen.append(unnamed_bytes(tmp_path))

    monkeypatch.setattr(Group, "max", reduce_and_measure)
    monkeypatch.setattr(inference, "CHUNK_EDGES", 20_000)
    settings = SHORT | {"sampler.fanouts": [3, 3, 3], "model.kind": "gat"}
    alone = train(None, settings | {"run.dir": "alone"})
    one_hosts = max(sizes.total() for sizes in seen)
    assert one_hosts >= 2 * 1400 * 16 * 8  # two hidden layers

    seen.clear()
    use_threads(monkeypatch, tmp_path, [((0, 1, 2, 3), (0, 1, 2, 3))])
    spread = train(None, settings | {"run.dir": "spread"})
    for host in range(4):
        assert 0.15 * one_hosts < max(sizes[f"host{host}"] for sizes in seen) <= 0.4 * one_hosts
    assert unnamed_bytes(tmp_path).total() == 0
    assert spread.valid == pytest.approx(alone.valid, abs=1e-9)
    assert spread.test == pytest.approx(alone.test, abs=1e-9)


@pytest.mark.parametrize("most_of_memory", [0, 0.25])
def test_hosts_with_only_trainers_or_only_partitions_score_links_alike(monkeypatch, tmp_path, most_of_memory):
    """The first trainer keeps the embeddings that it reads again and again, if they fit."""
    settings = SHORT | {"train.task": "link", "train.batch_size": 10**6, "eval.metric": "mrr", "link.eval_negatives": 3}
    alone = train(None, settings | {"run.dir": "alone"})
    monkeypatch.setattr(final_outputs, "MOST_OF_MEMORY", most_of_memory)
    notes = []
    monkeypatch.setattr(final_outputs, "report_progress", notes.append)
    use_threads(monkeypatch, tmp_path, [((2, 1, 2), (0, 1))])
    assert train(None, settings | {"run.dir": "spread"}).test == pytest.approx(alone.test, abs=1e-9)
    assert ("collecting outputs, 100%" in notes) == (most_of_memory > 0)


def test_many_classes_are_computed_for_few_nodes_at_a_time_and_kept_reduced(monkeypatch):
    shapes, write = [], HostOutputs.write

    def note_and_write(outputs, first, rows):
        shapes.append(rows.shape)
        write(outputs, first, rows)

    monkeypatch.setattr(HostOutputs, "write", note_and_write)
    monkeypatch.setattr(inference, "CHUNK_EDGES", 100_000)  # more than this graph's
    monkeypatch.setattr(inference, "USUAL_WIDTH", 4)
    monkeypatch.setattr("distgnn.training.tasks.classes.MOST_SCORES_RANKED", 1000)
    many = {"nodes": 1500, "edges": 12000, "features": 12, "classes": 100}
    train(None, SHORT | {"data.generate": many, "eval.metric": "accuracy"})
    hidden, last = ([count for count, width in shapes if (width == 16) == wanted] for wanted in (True, False))
    assert max(hidden) > 1000
    assert max(last) < 130
    assert max(width for _, width in shapes) == 16


def test_a_scratch_file_is_shared_by_its_address_only_while_its_maker_keeps_it(tmp_path):
    made, rows = ScratchFile(tmp_path), np.arange(6.0).reshape(3, 2)
    address = made.address
    ScratchFile(tmp_path, address).write(0, rows)
    assert np.array_equal(made.map(rows[:0]), rows)
    assert list(tmp_path.iterdir()) == []

    with (tmp_path / "other").open("w") as other:
        os.dup2(other.fileno(), address.descriptor)
    with pytest.raises(WorkerLost):
        ScratchFile(tmp_path, address)
    with pytest.raises(RunError, match=r"other.*Make room"):
        ScratchFile(tmp_path / "other")
