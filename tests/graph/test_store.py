import json
import pickle

import numpy as np
import pytest

from distgnn import _native, prepare
from distgnn.errors import DataError
from distgnn.graph import Store, folder
from distgnn.graph.derived import Derived
from distgnn.graph.folder import read_manifest
from tests.support import SMALL


@pytest.fixture
def store(tmp_path):
    return prepare(None, SMALL | {"data.cache": tmp_path})


def edit_manifest(store, change):
    manifest = json.loads((store.path / "manifest.json").read_text())
    change(manifest)
    (store.path / "manifest.json").write_text(json.dumps(manifest))


def test_a_store_is_read_only_and_travels_as_its_path(store):
    assert not store.features.flags.writeable
    assert len(pickle.dumps(store)) < 1000
    assert np.array_equal(pickle.loads(pickle.dumps(store)).graph.indices, store.graph.indices)


def test_a_cut_off_array_is_named(store):
    file = read_manifest(store.path)["arrays"]["labels"]["file"]
    (store.path / file).write_bytes(b"1234")
    with pytest.raises(DataError, match=f"{file} has 4 bytes instead of 12,000"):
        Store.open(store.path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=99), "format 99.*Upgrade"),
        (lambda m: m.update(format="other"), "does not describe a distgnn store"),
        (lambda m: m["arrays"].pop("labels"), "lacks 'labels'"),
        (lambda m: m["arrays"]["labels"].update(dtype="O"), "malformed"),
        (lambda m: m["arrays"]["features"].update(shape=[3000, 6]), "features has 3,000 rows"),
    ],
)
def test_a_wrong_manifest_is_refused(store, change, message):
    edit_manifest(store, change)
    with pytest.raises(DataError, match=message):
        Store.open(store.path)


def test_a_failed_write_leaves_the_old_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "BLOCK_BYTES", 24)
    path = tmp_path / "arrays"
    with folder.write_folder(path) as writer:
        writer.add("a", np.arange(5))
        writer.arrays["a"].append(np.arange(5, 20))

    def fail():
        with folder.write_folder(path) as writer:
            writer.add("a", np.zeros(3))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert folder.map_arrays(path, folder.read_manifest(path))["a"].tolist() == list(range(20))
    assert list(tmp_path.iterdir()) == [path]


def test_derived_arrays_are_built_once_and_again_if_damaged(tmp_path):
    builds = []

    def get():
        return Derived(tmp_path).get(("thing", "../x"), lambda: builds.append(1) or {"a": np.arange(4)})["a"].tolist()

    assert get() == get() == [0, 1, 2, 3]
    assert len(builds) == 1
    next(tmp_path.glob("thing-*/0.bin")).unlink()
    assert get() == [0, 1, 2, 3]
    assert len(builds) == 2


def test_derived_arrays_stay_in_memory_where_the_store_cannot_be_written(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert Derived(tmp_path / "file" / "derived").get(("thing",), lambda: {"a": np.ones(2)})["a"].sum() == 2
    assert "cannot be written" in caplog.text


def test_random_edge_data_follows_its_recipe_and_its_seed(store):
    data = Store.open(store.path, 1).graph.edge_data
    assert np.mean(data["prob"] == 0) == pytest.approx(0.5, abs=0.02)
    assert np.quantile(data["prob"][data["prob"] > 0], [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.02)
    assert np.array_equal(data["mask"], data["prob"] > 0.2)
    assert not np.array_equal(data["prob"], Store.open(store.path, 2).graph.edge_data["prob"])


def test_random_edge_data_goes_by_position_under_the_rules_of_earlier_formats(store):
    edit_manifest(store, lambda manifest: manifest["encoding"].update(version=2))
    bits = _native.draw_each(_native.stream_key(1, _native.Stream.edge_data), np.arange(store.num_edges))
    expected = np.where(bits & 1, (bits >> 40) / 2**24, 0)
    assert np.array_equal(Store.open(store.path, 1).graph.edge_data["prob"], expected)
