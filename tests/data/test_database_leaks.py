"""Tables and columns of a database that would tell an example its future stay out of its sight."""

import numpy as np
import pytest

from distgnn.errors import ConfigError
from tests.data.databases import columns_of, edges_in, prepared, surveyed

RNG = np.random.default_rng(0)
START, IDS = np.datetime64("2024-01-01"), np.arange(1, 61)
CUSTOMERS = {"id": IDS, "age": RNG.integers(18, 80, 60), "joined": START + RNG.integers(20, size=60)}
ORDERS = {
    "id": np.arange(1, 401),
    "customer_id": RNG.choice(IDS, 400),
    "date": START + np.sort(RNG.integers(20, 200, 400)),
    "amount": RNG.gamma(2, 20, 400).round(2),
}


def questions(days, *labels):
    asked = {"customer_id": np.tile(IDS, len(days)), "date": START + np.repeat(days, 60)}
    return asked | {label: RNG.integers(2, size=60 * len(days)) for label in labels}


SHOP = {"customers": CUSTOMERS, "orders": ORDERS, "asked": questions([60, 90, 120, 150], "churn")}
DAILY = {"customer_id": RNG.choice(IDS, 200), "date": START + RNG.integers(60, 150, 200), "churn": IDS[:2].repeat(100)}


def shop(folder, *keys, **tables):
    return prepared(folder, SHOP | tables, "data.target=asked", *keys)


def schemas_of(folder, *keys, **tables):
    return surveyed(folder, SHOP | tables, "data.target=asked", *keys)[0]


@pytest.mark.parametrize(
    ("tables", "is_kept"),
    [
        ({"other": questions([50, 54, 58], "clicks")}, False),
        ({"other": questions([50, 57, 64], "ignores") | {"index": np.arange(180)}}, False),
        ({"other": questions([59, 89, 119, 149], "leaves", "loss") | {"id": np.arange(240)}}, False),
        ({"asked": DAILY, "other": DAILY | {"date": DAILY["date"] - 30}}, False),
        ({"other": questions([0, 30, 60, 90, 120, 150], "balance", "fees")}, True),
        ({"other": DAILY}, True),
    ],
    ids=["every fourth day", "with an index", "two labels a day earlier", "irregular", "statements", "events"],
)
def test_other_questions_stay_out_whatever_their_labels_are_called(tmp_path, tables, is_kept):
    assert ("other" in schemas_of(tmp_path, **tables)) == is_kept


def test_columns_that_were_kept_up_to_date_are_no_features_unless_listed(tmp_path):
    buyers, left = ORDERS["customer_id"] - 1, RNG.random(60) < 0.4
    later = {
        "visits": np.bincount(buyers, minlength=60),
        "worth": np.bincount(buyers, ORDERS["amount"], 60).round(),
        "flag": SHOP["asked"]["churn"][-60:],
        "churn_risk": RNG.random(60),
        "state": RNG.choice(["Open", "Closed"], 60),
        "is_active": RNG.integers(2, size=60),
        "left_on": np.where(left, "2024-09-01", ""),
        "group": np.where(left, "b", "a"),
    }
    customers = CUSTOMERS | later | {"job": RNG.choice(["retired", "clerk"], 60), "rooms": RNG.integers(1, 12, 60)}
    assert columns_of(shop(tmp_path, customers=customers), "customers") == ["age", "job", "rooms"]
    summary = {"customer_id": IDS[::-1]} | {name: later[name][::-1] for name in ("visits", "worth", "state")}
    assert columns_of(shop(tmp_path / "apart", summary=summary | {"rooms": IDS % 7}), "summary") == ["rooms"]
    listed = shop(tmp_path, "data.schema.customers.features=visits,state", customers=customers)
    assert columns_of(listed, "customers") == ["visits", "state"]


def test_a_total_that_comes_with_its_lines_and_a_price_that_they_repeat_are_features(tmp_path):
    prices, bought = RNG.gamma(2, 20, 30).round(2), RNG.integers(30, size=400)
    lines = {"order_id": ORDERS["id"], "product_id": bought, "price": prices[bought]}
    products, orders = {"id": np.arange(30), "price": prices}, ORDERS | {"amount": prices[bought]}
    store = shop(tmp_path, lines=lines, products=products, orders=orders)
    assert (columns_of(store, "orders"), columns_of(store, "products")) == (["amount"], ["price"])


def test_rows_are_dated_through_a_key_of_two_columns(tmp_path):
    visits = "customer_id,visit_no,admitted,discharged\n1,1,2024-02-01,2024-02-03\n1,2,2024-05-01,2024-05-02\n"
    visits += "2,1,2024-03-01,2024-03-09\n"
    store = shop(tmp_path, visits=visits, labs="customer_id,visit_no,value\n1,2,0.5\n2,1,0.7\n1,2,0.1\n")
    assert [edge[2] for edge in edges_in(store, "labs.customer_id")] == ["2024-05-01", "2024-03-01", "2024-05-01"]


def test_the_day_on_which_a_table_was_loaded_does_not_hide_its_history(tmp_path):
    store = shop(tmp_path, customers=CUSTOMERS | {"joined": np.full(60, START + 999)})
    assert sorted(edge[2] for edge in edges_in(store, "orders.customer_id")) == list(map(str, ORDERS["date"]))


def test_the_date_of_a_last_order_is_not_taken_for_when_the_customer_appeared(tmp_path):
    seen = np.full(60, START)
    np.maximum.at(seen, ORDERS["customer_id"] - 1, ORDERS["date"])
    with pytest.raises(ConfigError, match=r"earlier than its seen.*data\.schema\.customers\.skip=seen"):
        shop(tmp_path, customers={"id": IDS, "seen": seen})


def test_numbered_days_are_times_and_a_history_by_the_year_is_refused(tmp_path):
    def by(name, table):
        return {key: cells for key, cells in table.items() if key != "date"} | {name: table["date"].astype(int)}

    asked = by("day", questions([60, 90], "label"))
    schemas = schemas_of(tmp_path, customers={"id": IDS}, orders=by("day", ORDERS), asked=asked)
    assert (schemas["asked"]["role"], schemas["asked"]["time"], schemas["orders"]["time"]) == (
        "questions",
        "day",
        "day",
    )
    with pytest.raises(ConfigError, match=r"whatever their year.*data\.schema\.orders\.time=none"):
        schemas_of(tmp_path, orders=by("year", ORDERS))


@pytest.mark.parametrize(("key", "rows"), [("cust", 30), ("entity", 240), ("id", 240), ("id", 60)])
def test_the_questions_key_may_have_any_name(tmp_path, key, rows):
    asked = {key if name == "customer_id" else name: cells[:rows] for name, cells in SHOP["asked"].items()}
    schemas = schemas_of(tmp_path, asked=asked)
    assert (schemas["asked"]["role"], schemas["asked"]["links"]) == ("questions", {key: "customers"})
