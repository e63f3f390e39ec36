"""What a node table's columns become, for the rows that were fitted on and for later ones."""

import numpy as np
import pytest

from distgnn.data.encoder import vocabulary
from distgnn.data.prepare import prepare_like
from distgnn.data.scaling import BOUND
from distgnn.errors import DataError
from tests.data.tables import config_of, prepared

COUNT, TRAIN = 400, 300
RNG = np.random.default_rng(0)
NOISE, LABELS = RNG.normal(size=COUNT), (RNG.random(COUNT) < 0.3).astype(int)
PAIR = "src,dst\nn0,n1\n"


def table(columns, labels=LABELS):
    split = ["train"] * TRAIN + ["valid", "test"] * ((COUNT - TRAIN) // 2)
    return {"id": [f"n{i}" for i in range(COUNT)], "label": labels, "split": split} | columns


def store_of(folder, columns, labels=LABELS, **keys):
    return prepared(folder, table(columns, labels), PAIR, **keys)


def later(folder, store, columns):
    count = len(next(iter(columns.values())))
    nodes = {"id": [f"n{i}" for i in range(count)]} | columns
    return prepare_like(config_of(folder / "later", nodes, PAIR), store.encoding)


def used(store):
    return [feature["column"] for feature in store.encoding["features"]]


def test_an_ordinary_column_is_centred_and_scaled_by_the_training_rows(tmp_path):
    expected = (NOISE - NOISE[:TRAIN].mean()) / NOISE[:TRAIN].std()
    np.testing.assert_allclose(store_of(tmp_path, {"x": 50 + 9 * NOISE}).features[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("column", [NOISE, np.arange(COUNT) % 2.0, np.exp(3 * NOISE)], ids=["normal", "flag", "long"])
def test_one_wild_cell_hardly_moves_the_others(tmp_path, column):
    clean, wild = (store_of(tmp_path / f"{first}", {"x": np.r_[first, column[1:]]}).features for first in (1, 1e15))
    assert np.corrcoef(clean[1:, 0], wild[1:, 0])[0, 1] > 0.99
    assert wild[1:].std() > 0.6 * clean[1:].std()
    assert np.abs(wild).max() <= BOUND


@pytest.mark.parametrize("zeros", [0, 0.7])
def test_a_long_tail_leaves_room_for_the_small_values(tmp_path, zeros):
    paid = np.arange(COUNT) % 10 >= 10 * zeros
    features = store_of(tmp_path, {"amount": np.exp(3 * NOISE) * paid}).features[paid, 0]
    assert np.corrcoef(features, NOISE[paid])[0, 1] > 0.97


@pytest.mark.parametrize("during", [0.0, None, False])
def test_a_column_that_training_never_saw_vary_has_no_effect(tmp_path, during):
    after = [True if during is False else 5000.0 + i for i in range(COUNT - TRAIN)]
    store = store_of(tmp_path, {"fee": [during] * TRAIN + after})
    assert not store.features[:, 0].any()
    assert "without effect, as training sees one value or none: fee" in store.notes


def test_a_column_that_only_the_neighbours_have_is_fitted_on_them(tmp_path):
    buyers, prices = 100, 5000 + 1000 * NOISE[100:]
    nodes = {"id": np.arange(COUNT), "price": [None] * buyers + list(prices), "label": [0, 1] * 50 + [None] * 300}
    edges = {"src": np.arange(buyers, COUNT), "dst": np.arange(COUNT - buyers) % buyers}
    features = prepared(tmp_path, nodes, edges).features
    np.testing.assert_allclose(features[buyers:, 0], NOISE[buyers:], atol=0.5)


def test_later_values_stay_bounded(tmp_path):
    store = store_of(tmp_path, {"x": NOISE, "long": np.exp(3 * NOISE), "town": ["a", "b"] * 200})
    extreme = [1e300, -1e300, np.inf, 0.5]
    features = later(tmp_path, store, {"x": extreme, "long": extreme, "town": ["a", "z", None, "B"]}).features
    assert features[:2, :2].tolist() == [[BOUND, BOUND], [-BOUND, -BOUND]]
    assert features[:, 2:].tolist() == [[1, 0], [0, 0], [0, 0], [0, 1]]


@pytest.mark.parametrize("most_width", [4096, 16])
def test_each_category_that_recurs_has_a_code_of_its_own(tmp_path, monkeypatch, most_width):
    monkeypatch.setattr(vocabulary, "MOST_WIDTH", most_width)
    monkeypatch.setattr(vocabulary, "LEAST_WIDTH", most_width)
    features = store_of(tmp_path, {"town": [f"t{i % 150}" for i in range(COUNT)]}).features
    assert len(np.unique(features, axis=0)) == 150
    assert features.any(axis=1).all()
    assert features.shape[1] == (150 if most_width > 150 else 52)


@pytest.mark.parametrize("join", ["|".join, "; ".join, lambda tags: f"It is {' and '.join(tags)}.".upper(), list])
def test_keywords_and_free_text_are_bags_of_words(tmp_path, join):
    rng = np.random.default_rng(1)
    tags = [rng.choice([f"tag{i}" for i in range(30)], 4, replace=False).tolist() for _ in range(COUNT)]
    store = store_of(tmp_path, {"about": [join(some) for some in tags]})
    column = store.encoding["features"][0]["categories"].index("tag7")
    assert store.features[:, column].tolist() == ["tag7" in some for some in tags]


def test_names_that_never_recur_are_left_out(tmp_path):
    store = store_of(tmp_path, {"x": NOISE, "name": [f"Station s{i}" for i in range(COUNT)]})
    assert used(store) == ["x"]


def test_phone_numbers_are_no_vectors(tmp_path):
    store = store_of(tmp_path, {"x": NOISE, "reach": [f"+44 20 7946 {i:04}" for i in range(COUNT)]})
    assert used(store) == ["x"]


def test_dates_are_numbers(tmp_path):
    days = RNG.integers(3000, size=COUNT)
    features = store_of(tmp_path, {"born": (np.datetime64("1990-01-01") + days).astype(str)}).features
    assert np.corrcoef(features[:, 0], days)[0, 1] > 0.9999


LEAKS = {
    "copy": LABELS,
    "opposite": LABELS == 0,
    "words": np.where(LABELS, "bad", "good"),
    "slip": np.r_[1 - LABELS[:1], LABELS[1:]],
    "status": np.array(["open", "closed", "blocked", "reported"])[2 * LABELS + (NOISE > 0)],
    "partial": [None if i % 2 else label for i, label in enumerate(LABELS)],
    "partial_words": np.where(np.arange(COUNT) % 2, "", np.where(LABELS, "bad", "good")),
    "refund": LABELS * np.exp(NOISE),
    "reported_on": [f"2024-03-{1 + i % 28:02}" if label else None for i, label in enumerate(LABELS)],
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_column_that_restates_the_label_is_left_out_and_named(tmp_path, name):
    store = store_of(tmp_path, {"x": NOISE, name: LEAKS[name]})
    assert used(store) == ["x"]
    assert any(f"{name} alone gives the label away" in note for note in store.notes)
    assert used(store_of(tmp_path, {name: LEAKS[name]}, features=[name])) == [name]


def test_a_number_that_repeats_a_regression_label_is_left_out(tmp_path):
    price = np.exp(NOISE)
    columns = {"price": price, "paid": price.round(3), "log_price": NOISE, "size": NOISE + RNG.normal(size=COUNT) / 9}
    columns |= {"cents": (100 * price).round(1), "euros": (0.92 * price).round(3)}
    nodes = {name: cells for name, cells in table(columns).items() if name != "label"}
    assert used(prepared(tmp_path, nodes, PAIR, label=["price"])) == ["size"]


def test_columns_that_only_predict_the_label_stay(tmp_path):
    positive = NOISE > 0.5
    columns = {"x": NOISE, "town": [f"t{2 * (i % 30) + label}" for i, label in enumerate(positive)]}
    columns["hint"] = positive ^ (np.arange(COUNT) % 10 == 0)
    assert used(store_of(tmp_path, columns, positive)) == ["x", "town", "hint"]


def test_ids_in_camel_case_are_left_out(tmp_path):
    numbers = RNG.integers(1000, size=COUNT)
    assert used(store_of(tmp_path, {"householdId": numbers, "ShopID": numbers, "Paid": numbers})) == ["paid"]


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ({"x": [None] * 9}, "x is empty"),
        ({"town": [None] * 9}, "town is empty"),
        ({"town": ["c"] * 9}, "town has none"),
        ({"town": [{"name": "a"}] * 9}, "town is now struct"),
    ],
)
def test_later_rows_that_lack_a_needed_column_are_refused(tmp_path, lost, message):
    columns = {"x": NOISE, "town": ["a", "b"] * 200, "rare": [i if i % 20 == 0 else None for i in range(COUNT)]}
    store, fine = store_of(tmp_path, columns), {"x": NOISE[:9], "town": ["a"] * 9, "rare": [None] * 9}
    assert later(tmp_path, store, fine).num_rows == 9
    with pytest.raises(DataError, match=message):
        later(tmp_path, store, fine | lost)


@pytest.mark.parametrize("column", [NOISE, 50 + 10 * NOISE, np.exp(2 * NOISE)], ids=["centred", "offset", "long"])
@pytest.mark.parametrize("factor", [1.1, 100, 0.01])
def test_a_column_on_another_scale_is_named(tmp_path, column, factor):
    notes = later(tmp_path, store_of(tmp_path, {"income": column}), {"income": factor * column}).notes
    assert any(note.startswith("warning: income is on another scale") for note in notes) == (factor != 1.1)


def test_a_rare_flag_that_no_later_row_has_is_on_the_same_scale(tmp_path):
    store = store_of(tmp_path, {"flag": (np.arange(COUNT) % 97 == 0).astype(int)})
    assert not [note for note in later(tmp_path, store, {"flag": [0] * 100}).notes if "scale" in note]


def test_free_text_keeps_to_its_width_and_the_commonest_words(tmp_path, monkeypatch):
    monkeypatch.setattr(vocabulary, "MOST_WIDTH", 16)
    monkeypatch.setattr(vocabulary, "LEAST_WIDTH", 16)
    store = store_of(tmp_path, {"about": [f"common{i % 5} rare{i % 101} rarer{i % 149}" for i in range(COUNT)]})
    assert store.features.shape[1] == 16
    assert {f"common{i}" for i in range(5)} <= set(store.encoding["features"][0]["categories"])
