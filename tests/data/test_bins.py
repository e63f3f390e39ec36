"""The bins of features, and the rows that they are fitted on."""

import numpy as np

from distgnn import Dataset, Graph
from distgnn.data.bins import MOST_BINNED_COLUMNS, MOST_BINS, fit_bins
from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_store
from tests.generated_shop import shop, write

RNG = np.random.default_rng(0)


def test_bins_hold_equal_shares_and_a_common_value_takes_none_from_the_rest():
    skewed, rare = RNG.lognormal(0, 3, 3200), np.where(np.arange(3200) < 3000, 0, RNG.random(3200))
    sample = np.column_stack([skewed, np.ones(3200), np.arange(3200) % 2, rare]).astype(np.float32)
    bins = {key: np.array(values) for key, values in fit_bins(sample).items()}
    counts = np.bincount(bins["column"])
    assert counts[:3].tolist() == [MOST_BINS, 0, 1]
    assert counts[3] >= MOST_BINS // 2
    ends = [*bins["low"][:MOST_BINS], bins["high"][MOST_BINS - 1]]
    assert np.abs(np.histogram(sample[:, 0], ends)[0] - 200).max() <= 1


def test_a_wide_vector_gets_one_bin_a_column_which_a_wild_value_does_not_stretch():
    sample = RNG.normal(size=(500, MOST_BINNED_COLUMNS + 1)).astype(np.float32)
    sample[0] = 1e9
    bins = fit_bins(sample)
    assert bins["column"] == list(range(MOST_BINNED_COLUMNS + 1))
    assert max(bins["high"]) < 5


def test_held_out_nodes_leave_the_bins_alone():
    graph, x = Graph.from_edges(np.arange(59), np.arange(1, 60)), RNG.normal(size=(60, 2))
    splits = {"train": np.arange(30), "valid": np.arange(30, 45), "test": np.arange(45, 60)}

    def bins(features):
        return prepare_store(DataConfig(), own=Dataset(graph, features, np.arange(60) % 2, splits)).encoding["bins"]

    is_held_out = np.arange(60)[:, None] >= 30
    assert bins(x + 100 * is_held_out) == bins(x) != bins(x + 100 * ~is_held_out)


def test_a_column_that_restates_its_rows_time_gets_no_bins(tmp_path):
    tables = shop()
    tables["orders"]["month"] = tables["orders"]["date"].astype("datetime64[M]").astype(int)
    store = prepare_store(DataConfig(tables=str(write(tmp_path / "shop", tables)), target="churn"))
    orders = [kind.name for kind in store.node_types].index("orders")
    assert [each["column"] for each in store.encoding["tables"]["orders"]["features"]] == ["amount", "month"]
    assert set(store.encoding["bins"][orders]["column"]) == {0}
