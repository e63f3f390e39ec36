"""On a database too, a Scorer gives `predict`'s rows, and with `add=` those of newer tables."""

import numpy as np
import pyarrow as pa
import pytest

from distgnn import Scorer, predict, train
from distgnn.errors import DataError
from tests import generated_shop as generated
from tests.scorer.runs import assert_same_rows

TARGETS = {
    "questions, late labels": ("churn", {"data.label_delay": "30d"}),
    "nodes with times, late labels": ("orders", {"data.label_delay": "3d", "model.embeddings": 4}),
    "edges": ("ratings", {}),
    "nodes at cuts": ("customers", {"data.node_time": "signed_up", "data.label": "plan"}),
}


def all_tables(target):
    """`notes` has no time of its own, and keys that may be empty."""
    tables = generated.with_target(generated.shop(customers=24, orders=150), target)
    orders = tables["orders"]["orderId"]
    notes = {"noteId": np.arange(60), "orderId": orders[90:], "stars": np.arange(60) % 5}
    keys = np.where(np.arange(60) % 4 == 0, None, tables["customers"]["customerId"][np.arange(60) % 24])
    return {name: pa.table(columns) for name, columns in (tables | {"notes": notes | {"customerId": keys}}).items()}


def new_rows(tables):
    """One customer and one product with all that points to them, and the last rows of each other table."""
    late_orders, is_new = set(), {}
    for name, table in tables.items():
        rows = table.to_pylist()
        flags = [row.get("customerId") == "c023" or row.get("productId") == 111 for row in rows]
        is_new[name] = np.array(flags) | (name not in ("customers", "products")) & (np.arange(len(rows)) % 9 == 8)
        if name == "orders":
            late_orders = set(table["orderId"].filter(is_new[name]).to_pylist())
    is_new["notes"] |= np.isin(tables["notes"]["orderId"], list(late_orders))
    return is_new


@pytest.fixture(scope="module", params=TARGETS)
def shop(request, tmp_path_factory):
    (target, keys), folder = TARGETS[request.param], tmp_path_factory.mktemp("shop")
    tables = all_tables(target)
    is_new = new_rows(tables)
    stored = {name: table.filter(~is_new[name]) for name, table in tables.items()}
    new = {name: table.filter(is_new[name]) for name, table in tables.items()}
    keys = generated.keys_for(folder, stored, target) | keys | {"run.max_steps": 1, "run.dir": str(folder / "run")}
    train(None, keys | {"data.schema.notes.id": "noteId"})
    newer = generated.write(folder / "newer", {name: pa.concat_tables([stored[name], new[name]]) for name in tables})
    return folder / "run", Scorer(folder / "run"), target, stored, new, {"data.tables": str(newer)}


def assert_as_predicted(scorer, run, target, rows, overrides=None, add=None):
    if target == "ratings":
        expected = predict(run, None, overrides)
        return assert_same_rows(scorer.score(rows, add=add), expected)
    ids = rows["orderId" if target == "orders" else "customerId"].to_pylist()
    for at in (None, "2024-02-01"):
        assert_same_rows(scorer.score(ids, at, add), predict(run, None, overrides, nodes=ids, at=at))
    if target == "churn":
        assert_same_rows(scorer.score(rows, add=add), predict(run, None, overrides, questions=rows))


def test_scores_are_those_of_predict(shop):
    run, scorer, target, stored, _, _ = shop
    assert_as_predicted(scorer, run, target, stored[target])


def test_added_rows_give_the_scores_of_newer_tables(shop):
    run, scorer, target, stored, new, newer = shop
    add = {name: rows for name, rows in new.items() if name != "churn" or target == "churn"}
    assert_as_predicted(scorer, run, target, pa.concat_tables([stored[target], new[target]]), newer, add)


def test_reasons_go_by_the_names_of_tables_keys_and_columns(shop):
    _, scorer, target, stored, new, _ = shop
    add = {name: rows for name, rows in new.items() if name != "churn"}
    reasons = scorer.explain(new[target][-1:], "2024-12-01", add, k=50).to_pylist()
    found = {(row["reason_kind"], row["reason_table"], row["reason"]) for row in reasons}
    assert ("relation", "orders", "orders.customerId") in found
    assert ("neighbor column", "orders", "amount") in found
    assert (target == "ratings") == (("column", "ratings", "words") in found)
    orders = {str(number) for part in (stored, new) for number in part["orders"]["orderId"].to_pylist()}
    assert {name for kind, table, name in found if (kind, table) == ("neighbor", "orders")} <= orders


def test_a_key_that_names_no_row_is_an_error_where_no_stored_one_does(shop):
    _, scorer, target, stored, new, _ = shop
    order = new["orders"].to_pylist()[0] | {"customerId": "c001", "productId": 999}
    with pytest.raises(DataError, match=r"add\['orders'\], row 1: productid '999' is not an id of type products"):
        scorer.score(stored[target][:1], add={"orders": [order]})
