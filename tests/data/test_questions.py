"""A database's target as examples: how they are split, when they are asked, and what they see."""

import numpy as np
import pytest

from distgnn import prepare
from distgnn.data.answers import ANSWERS
from distgnn.errors import ConfigError, DataError
from distgnn.sampling import NeighborSampler
from distgnn.sampling.schedule import shuffled_training_seeds
from tests.generated_shop import day, keys_for, rows, shop, split_of, with_target

SHOP = shop(customers=30, orders=450)
CHURN, ORDERS = SHOP["churn"], SHOP["orders"]


@pytest.fixture
def store_of(tmp_path):
    def store(target="churn", table=None, tables=SHOP, **keys):
        tables = with_target(tables, target)
        tables = tables | {target: tables[target] | (table or {})}
        return prepare(None, keys_for(tmp_path, tables, target) | {f"data.{key}": value for key, value in keys.items()})

    return store


def dates(ticks):
    return np.asarray(ticks).astype("M8[us]")


def rows_by_split(store):
    return [store.seeds[name].edge_ids for name in ("train", "valid", "test")]


def seen(store, seeds, hops=2):
    """By node type, the ids that these seeds reach."""
    sampler = NeighborSampler(store.graph, [-1] * hops)
    nodes = sampler.sample(seeds.nodes.ravel(), step=0, times=np.repeat(seeds.times, seeds.nodes.shape[1])).input_nodes
    types = store.types_of(nodes)
    return {kind.name: set(store.ids(nodes[types == i]).to_pylist()) for i, kind in enumerate(store.node_types)}


def test_questions_keep_their_rows_times_and_labels_and_stay_out_of_the_graph(store_of):
    store = store_of(table={"split": split_of(CHURN["date"]), "orders_next_month": 1 - CHURN["label"]})
    assert [kind.name for kind in store.node_types] == ["customers", "orders", "products"]
    assert any("not used: orders_next_month" in note for note in store.notes)
    for name, seeds in store.seeds.items():
        expected = rows(CHURN, split_of(CHURN["date"]) == name)
        assert store.ids(seeds.nodes[:, 0]).to_pylist() == expected["customerId"].tolist()
        assert (dates(seeds.times) == expected["date"]).all()
        assert (seeds.labels == expected["label"]).all()


def test_questions_about_one_node_are_shuffled_apart(store_of):
    store = store_of()
    nodes = shuffled_training_seeds(store, 0).batch(1, slice(None), 1).nodes[:, 0]
    assert len(nodes) > 3 * len(set(nodes))
    assert np.mean(nodes[1:] == nodes[:-1]) < 0.2


@pytest.mark.parametrize("keys", [{}, {"test_until": "2023-12-01"}, {"valid_share": 0.001, "test_share": 0.001}])
def test_without_a_split_the_latest_dates_are_held_out_and_each_split_gets_one(store_of, keys):
    train, valid, test = (CHURN["date"][some] for some in rows_by_split(store_of(**keys)))
    assert train.max() < valid.min() <= valid.max() < test.min()
    assert len(train) + len(valid) + len(test) == len(CHURN["date"])


def test_cuts_split_the_questions(store_of):
    store = store_of(train_until="2023-12-27", valid_until="25 April 2024")
    for name, found in zip(("train", "valid", "test"), rows_by_split(store), strict=True):
        assert found.tolist() == np.flatnonzero(split_of(CHURN["date"]) == name).tolist()


@pytest.mark.parametrize("case", [{"split": "random"}, {"table": {"date": np.full(len(CHURN["date"]), day(400))}}])
def test_a_random_split_keeps_the_questions_about_a_node_together(store_of, case):
    asked = [set(CHURN["customerId"][some]) for some in rows_by_split(store_of(**case))]
    assert all(asked)
    assert sum(map(len, asked)) == len(set(CHURN["customerId"]))


@pytest.mark.parametrize("target", ["churn", "orders"])
def test_later_rows_are_kept_and_see_the_database_as_it_was_at_test_until(store_of, target):
    table = SHOP[target]
    store = store_of(target, {"split": split_of(table["date"])}, test_until=str(day(480)))
    test = store.seeds["test"]
    assert (dates(store.own_times(test)) == table["date"][table["date"] >= day(480)]).all()
    reached = seen(store, test[-1:])
    customer = table["customerId"][-1]
    earlier = ORDERS["orderId"][(ORDERS["date"] < day(480)) & (ORDERS["customerId"] == customer)]
    assert customer in reached["customers"]
    assert set(earlier) <= reached["orders"]
    later = reached["orders"] & set(ORDERS["orderId"][ORDERS["date"] >= day(480)])
    assert later == ({ORDERS["orderId"][-1]} if target == "orders" else set())


def test_an_order_sees_its_customer_and_their_earlier_orders_but_not_those_of_its_own_time(store_of):
    store = store_of("orders")
    assert [each["column"] for each in store.encoding["tables"]["orders"]["features"]] == ["amount"]
    seeds = store.seeds["test"]
    for place, row in enumerate(seeds.edge_ids[:40]):
        order = rows(ORDERS, row)
        shares_a_key = (ORDERS["customerId"] == order["customerId"]) | (ORDERS["productId"] == order["productId"])
        earlier = ORDERS["orderId"][shares_a_key & (ORDERS["date"] < order["date"])]
        assert seen(store, seeds[place : place + 1]) == {
            "customers": {order["customerId"]},
            "products": {order["productId"]},
            "orders": {order["orderId"], *earlier},
        }


def test_an_order_does_not_see_a_row_that_its_key_points_to_before_that_row_exists(store_of):
    late = SHOP["customers"] | {"signed_up": day(900 + np.arange(30))}
    store = store_of("orders", tables=SHOP | {"customers": late})
    assert seen(store, store.seeds["test"])["customers"] == set()


def test_a_label_is_an_input_once_its_delay_has_passed_and_unripe_ones_stay_out_of_training(store_of):
    store = store_of(table={"split": split_of(CHURN["date"])}, label_delay="50d")
    first_held_out = CHURN["date"][CHURN["date"] >= day(360)].min()
    assert rows_by_split(store)[0].tolist() == np.flatnonzero(CHURN["date"] + 50 <= first_held_out).tolist()
    question = store.seeds["test"][-1:]
    (row,) = question.edge_ids
    known = (CHURN["customerId"] == CHURN["customerId"][row]) & (CHURN["date"] + 50 < CHURN["date"][row])
    assert seen(store, question, hops=1)[ANSWERS] == set(np.flatnonzero(known))
    features = store.features[store.node_types[-1].nodes()]
    assert len(np.unique(np.column_stack([features, CHURN["label"]]), axis=0)) == len(np.unique(features, axis=0)) == 2


@pytest.mark.parametrize("target", ["churn", "orders"])
def test_no_held_out_label_reaches_training_and_no_row_its_own_in_a_split_that_ignores_time(store_of, target):
    split = np.random.default_rng(1).choice(["train", "valid", "test"], len(SHOP[target]["date"]))
    store = store_of(target, {"split": split}, label_delay=0)
    train = store.seeds["train"]
    assert set(split[list(seen(store, train)[ANSWERS])]) == {"train"}
    assert set(split[list(seen(store, store.seeds["valid"])[ANSWERS])]) <= {"train", "valid"}
    for place in range(len(train) - 20, len(train)):
        assert train.edge_ids[place] not in seen(store, train[place : place + 1])[ANSWERS]
    late = [each["column"] for each in store.encoding["questions"]["answers"]["features"]]
    assert sorted(late) == (["label", "refund"] if target == "orders" else ["label"])


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({"label_delay": 30}, ConfigError, "Give a unit, as in 30d"),
        ({"label_delay": "5y"}, DataError, "no training label is known by the first held-out question"),
        ({"label_delay": "1d", "time": "none"}, ConfigError, "data.time=none ignores time"),
        ({"split_seed": 3}, ConfigError, "no split is drawn at random"),
    ],
)
def test_keys_that_cannot_be_followed_are_refused(store_of, keys, error, message):
    with pytest.raises(error, match=message):
        store_of(**keys)


def test_a_row_of_the_year_9999_does_not_move_the_end_of_the_data(store_of):
    dates_with_one_open = np.append(ORDERS["date"][:-1], np.datetime64("9999-12-31"))
    store = store_of(tables=SHOP | {"orders": ORDERS | {"date": dates_with_one_open}})
    assert dates(store.end_time - 1) == ORDERS["date"][-2]


@pytest.mark.parametrize("name", ["churn", "orders"])
def test_days_that_a_spreadsheet_numbered_are_refused_rather_than_ignored(store_of, name):
    with pytest.raises(DataError, match=rf"{name}\.csv: date has plain numbers"):
        store_of(tables=SHOP | {name: SHOP[name] | {"date": SHOP[name]["date"].astype(int) + 25569}})


def test_a_label_that_is_known_only_after_train_until_stays_out_of_training(store_of):
    store = store_of(train_until=str(day(340)), valid_until=str(day(480)), label_delay="20d")
    assert ((CHURN["date"] > day(320)) & (CHURN["date"] < day(340))).any()
    assert rows_by_split(store)[0].tolist() == np.flatnonzero(CHURN["date"] <= day(320)).tolist()
