"""Labels mean the same from any source, and no single cell changes the task."""

import numpy as np
import pytest

from distgnn import Graph
from distgnn.data.config import DataConfig
from distgnn.data.in_memory import Dataset
from distgnn.data.labels import labels_of_array
from distgnn.data.prepare import prepare_store
from distgnn.errors import ConfigError, DataError
from tests.data.tables import prepared
from tests.support import tiny_ogb

pytestmark = pytest.mark.heavy


def from_table(folder, cells, **keys):
    nodes = "id,label\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells))
    return prepared(folder, nodes, "src,dst\n0,1\n", **keys)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([-1, 1, 1, 1] * 10, ["-1", "1"]),
        ([1, 2, 2, 2] * 10, ["2", "1"]),
        ([30, 10, 20, 10] * 10, ["10", "20", "30"]),
        (1e9 + np.arange(40) / 8, None),
    ],
)
def test_tables_arrays_and_ogbs_layout_give_the_same_labels_and_random_split(tmp_path, labels, names):
    folder = tiny_ogb(tmp_path / "ogb", labels=labels, binary=True)
    stores = [
        from_table(tmp_path, labels),
        prepare_store(DataConfig(), own=Dataset(Graph.from_edges([0], [1], 40), None, labels)),
        prepare_store(DataConfig(path=str(folder), split="random")),
    ]
    for store in stores:
        given = store.labels if names is None else np.array(store.class_names, int)[store.labels]
        assert given.tolist() == list(labels)
        assert names is None or store.class_names == names
        assert np.array_equal(store.splits["test"], stores[0].splits["test"])


@pytest.mark.parametrize(
    ("cells", "keys", "names"),
    [
        (["yes", "yes", "no"], {}, ["no", "yes"]),
        (["yes", "yes", "no"], {"positive": "False"}, ["yes", "no"]),
        (["1", "1", "0"], {}, ["0", "1"]),
        (["ham", "ham", "Eggs"], {}, ["ham", "Eggs"]),
        (["ham", "ham", "Eggs"], {"positive": "HAM"}, ["Eggs", "ham"]),
        (["EU", "NA", "AS", ""], {}, ["AS", "EU", "NA"]),
        (["Oil; gas", "Farms", "[other]"], {}, ["[other]", "Farms", "Oil; gas"]),
        (["f", "m", "unknown"], {"label_kind": "class"}, ["f", "m", "unknown"]),
        (["-2", "-1", "0"], {}, ["-2", "-1", "0"]),
    ],
)
def test_classes_and_the_positive_one(tmp_path, cells, keys, names):
    assert from_table(tmp_path, cells, **keys).class_names == names


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([0, 1] * 20 + [0.5], r"except for 0\.5\. Set data\.label_kind"),
        ([0, 1] * 20 + [11], "data.unlabelled='11'"),
        (["yes", "no"] * 20 + ["yse"], "data.unlabelled='yse'"),
        (["a", "b", "c"] * 20 + ["a;b"], "Set data.label_kind to several or to class"),
        (["good", "bad", "Unknown", "Unknown"], "data.unlabelled='Unknown'"),
        ([-1, 0, 1], "data.unlabelled='-1'"),
        ([f"Town {i}" for i in range(12)], r"as a name would\. Set data\.label"),
        (list(range(18, 60)) * 5, "42 different whole numbers"),
    ],
)
def test_doubtful_labels_are_refused_with_the_key(tmp_path, cells, message):
    with pytest.raises(DataError, match=message):
        from_table(tmp_path, cells)


def test_arrays_may_number_many_classes_but_amounts_are_asked_about():
    config = DataConfig()
    assert len(labels_of_array(np.arange(3000) % 1000, config, "y").names) == 1000
    assert labels_of_array(np.array([0, 1, -1]), config, "y").values.tolist() == [0, 1, -1]
    assert labels_of_array(np.array([[1, -1], [-1, 1]]), config, "y").values.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(DataError, match="has '-1' in 30 rows"):
        labels_of_array(np.array([-1, 1] * 30 + [0]), config, "y")
    with pytest.raises(DataError, match=r"data\.label_kind=number"):
        labels_of_array(np.arange(3000) % 1000 * 7, config, "y")


def test_a_warm_start_keeps_the_classes_and_refuses_others(tmp_path):
    earlier = from_table(tmp_path, "aab").encoding

    def warm(cells, **keys):
        from_table(tmp_path, cells)
        config = DataConfig(nodes=str(tmp_path / "nodes"), edges=str(tmp_path / "edges"), **keys)
        return prepare_store(config, warm=earlier)

    store = warm("abb")
    assert (store.class_names, store.labels.tolist()) == (["a", "b"], [0, 1, 1])
    with pytest.raises(ConfigError, match="labels are a, b, and these are a, b, c"):
        warm("abc")
    with pytest.raises(ConfigError, match="keeps the earlier run's features"):
        warm("abb", scale=False)
