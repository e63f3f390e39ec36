"""Predicting at a time, for a table of questions, and from newer tables."""

import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from distgnn import predict, train
from distgnn.cli import main
from distgnn.data.times import ticks_of
from distgnn.errors import ConfigError, DataError
from distgnn.graph.clock import Clock
from tests import timed_support
from tests.generated_shop import day, keys_for, rows, shop, split_of, with_target, write
from tests.support import SMALL

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SHOP = shop(customers=30, orders=450)
CUSTOMERS, ORDERS = SHOP["customers"], SHOP["orders"]
CHURN = rows(SHOP["churn"], np.random.default_rng(0).permutation(len(SHOP["churn"]["date"])))
TEST = rows(CHURN, split_of(CHURN["date"]) == "test")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("churn")
    keys = keys_for(folder, SHOP | {"churn": CHURN | {"split": split_of(CHURN["date"])}}, "churn")
    return train(None, keys | {"run.dir": folder / "run", "eval.metric": "auroc"})


@pytest.fixture(scope="module")
def test_scores(run):
    return predict(run.run_dir, split="test")["score_1"].to_numpy()


def test_a_split_is_written_in_its_tables_order_and_words_and_gives_the_reported_score(run, test_scores):
    assert main(["predict", f"run={run.run_dir}", "split=test", "out=test.csv"]) == 0
    header, *lines = (line.split(",") for line in Path("test.csv").read_text().replace('"', "").splitlines())
    assert header == ["customerId", "date", "prediction", "score_0", "score_1"]
    assert [line[:2] for line in lines] == [
        [*row] for row in zip(TEST["customerId"], map(str, TEST["date"]), strict=True)
    ]
    assert roc_auc_score(TEST["label"], test_scores) == pytest.approx(run.test["auroc"])


def test_at_asks_about_everyone_who_exists_by_then_as_a_question_of_that_date_would(run, test_scores):
    early = predict(run.run_dir, at=str(day(100)))
    assert early["customerId"].to_pylist() == CUSTOMERS["customerId"][CUSTOMERS["signed_up"] <= day(100)].tolist()
    assert 0 < len(early) < 30
    date = TEST["date"].max()
    found = predict(run.run_dir, at=date.item(), nodes=TEST["customerId"][TEST["date"] == date])
    np.testing.assert_allclose(found["score_1"], test_scores[TEST["date"] == date], atol=1e-12)


def test_a_table_of_questions_needs_no_label_and_each_row_is_asked_at_its_own_time(run, test_scores):
    asked = {"note": np.arange(len(TEST["date"])), "Date": TEST["date"], "CUSTOMERID": TEST["customerId"]}
    write(Path(), {"asked": asked})
    respelled = pa.table(asked).rename_columns(["id", "date", "customer_id"])
    for given in ({"questions": "asked.csv"}, {"questions": respelled}, {"nodes": pa.table(asked)}):
        np.testing.assert_allclose(predict(run.run_dir, **given)["score_1"], test_scores, atol=1e-12)


def test_newer_tables_bring_new_rows_and_a_newcomer_is_scored_from_their_own_columns(run):
    newcomers = {"customerId": ["old", "young"], "signed_up": day([700, 700]), "plan": ["plus"] * 2, "age": [70, 20]}
    customers = {name: np.append(newcomers[name], column) for name, column in CUSTOMERS.items()}
    order = rows(ORDERS, [0]) | {"orderId": [9999], "customerId": ["c000"], "date": [day(690)]}
    orders = {name: np.append(column, order[name]) for name, column in ORDERS.items()}
    newer = write(Path("newer"), {"customers": customers, "products": SHOP["products"], "orders": orders})
    before = predict(run.run_dir, at=day(701))["score_1"].to_numpy()
    found = predict(run.run_dir, None, {"data.tables": newer}, at=day(701))
    assert found["customerId"].to_pylist() == customers["customerId"].tolist()
    old, young, *others = found["score_1"].to_pylist()
    assert old != young
    assert abs(others[0] - before[0]) > 1e-9
    np.testing.assert_allclose(others[1:], before[1:], atol=1e-12)


@pytest.mark.parametrize(
    "at", ["2024-06-13", "13.06.2024", "6/13/2024", "June 13, 2024", "20240613", "2024-06-13T02:00+02:00"]
)
def test_dates_are_read_as_users_type_them(at):
    seconds = int(datetime.datetime(2024, 6, 13, tzinfo=datetime.UTC).timestamp())
    assert ticks_of(at, Clock(True, 10**6, 10**6), "at") == seconds * 10**6
    if not at.isdecimal():
        assert ticks_of(at, Clock(ticks_per_second=1000), "at") == seconds * 1000


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"at": "01/02/2024"}, ConfigError, "at is '01/02/2024', but must be a date that can be read in just one way"),
        ({"at": "1999-01-01"}, ConfigError, "No row of customers had appeared"),
        ({"at": "2024-06-01", "split": "test"}, ConfigError, "left out with at="),
        ({"at": "2024-06-01", "nodes": ["c000", "x"]}, DataError, "entry 2: 'x' is not an id of type customers"),
        ({"questions": pa.table({"productId": [100], "date": ["2024-06-01"]})}, DataError, "but no customerid"),
        ({"questions": pa.table({"customerId": ["c000"]})}, DataError, "but no date. Add each question's time"),
        ({"questions": pa.table({"customerId": ["c000"] * 2, "date": ["2024-06-01", None]})}, DataError, "row 2: date"),
        ({"overrides": {"data.target": "other"}}, ConfigError, "questions=FILE"),
        ({"overrides": {"data.edges": "orders.csv"}}, ConfigError, "data.tables"),
    ],
)
def test_what_cannot_be_asked_is_named(run, options, error, message):
    with pytest.raises(error, match=message):
        predict(run.run_dir, **options)


@pytest.mark.parametrize("task", ["node", "link"])
def test_at_hides_later_edges_in_a_run_on_two_tables(task, tmp_path):
    rng = np.random.default_rng(0)
    edges, people = timed_support.events(rng), timed_support.people(rng)
    keys = timed_support.keys_for(task, tmp_path, edges, people)
    folder = train(None, keys | {"train.epochs": 1}).run_dir
    earlier = rows(edges, edges["time"] < 60)
    cut = {"data.edges": timed_support.keys_for(task, tmp_path / "cut", earlier, people)["data.edges"]}
    queries = [{}] if task == "node" else [{"pairs": [(1, 2), (5, 3)]}, {"top_k": 3, "nodes": [4, 9]}]
    for query in queries:
        whole, expected = predict(folder, at=60, **query), predict(folder, None, cut, at=60, **query)
        for name in whole.column_names:
            np.testing.assert_allclose(whole[name].to_pylist(), expected[name].to_pylist(), atol=1e-6)
        assert whole != predict(folder, at=90, **query)
    if task == "node":
        assert whole["id"].to_pylist() == np.flatnonzero(people["time"] <= 60).tolist()


def test_at_needs_a_run_with_times():
    with pytest.raises(ConfigError, match="at= needs a run on data with times"):
        predict(train(None, SMALL | {"run.max_steps": 1}).run_dir, at=60)


def test_results_may_lie_among_the_tables_but_never_replace_one(run):
    newer = write(Path("newer"), SHOP | {"other": {"customerId": ["c000"], "label": [1]}})
    for _ in range(2):
        predict(run.run_dir, newer / "risk.csv", {"data.tables": newer}, at="2024-06-01")
    for name in ("orders.csv", "orders.parquet", "other.csv"):
        with pytest.raises(ConfigError, match="would overwrite or join the input"):
            predict(run.run_dir, newer / name, {"data.tables": newer})


def test_the_test_rows_of_other_tables_are_predicted_with_or_without_labels(run, test_scores):
    split = split_of(CHURN["date"])
    is_blank = (split == "test") & (np.arange(len(split)) % 3 > 0)
    churn = CHURN | {"split": split, "label": pa.array(CHURN["label"], mask=is_blank)}
    later = rows(ORDERS, [0]) | {"orderId": [9999], "customerId": TEST["customerId"][:1], "date": TEST["date"][:1] - 1}
    orders = {name: np.append(column, later[name]) for name, column in ORDERS.items()}
    newer = write(Path("newer"), SHOP | {"churn": churn, "orders": orders})
    found = predict(run.run_dir, None, {"data.tables": newer}, split="test")
    assert found["customerId"].to_pylist() == TEST["customerId"].tolist()
    is_changed = np.abs(found["score_1"].to_numpy() - test_scores) > 1e-9
    assert is_changed[0]
    assert not is_changed[TEST["customerId"] != TEST["customerId"][0]].any()


@pytest.mark.parametrize("split", [None, "test"])
def test_questions_about_unknown_ids_keep_their_rows_without_a_prediction(run, split, capsys, monkeypatch):
    monkeypatch.setattr("distgnn.training.tasks.nodes.TABLE_NUMBERS", 8 * 50)  # several passes
    churn = CHURN | {"split": split_of(CHURN["date"])}
    whole = predict(run.run_dir, split=split)
    is_changed = np.isin(churn["customerId"], [churn["customerId"][0], TEST["customerId"][-1]])
    churn["customerId"] = np.where(is_changed, "gone", churn["customerId"])
    newer = {"data.tables": write(Path("newer"), SHOP | {"churn": churn})}
    found, expected = (
        predict(run.run_dir, None, newer, split=split),
        rows(churn, churn["split"] == (split or churn["split"])),
    )
    assert found.schema == whole.schema
    assert found["customerId"].to_pylist() == expected["customerId"].tolist()
    assert found["date"] == whole["date"]
    scores = np.where(expected["customerId"] == "gone", np.nan, whole["score_1"])
    np.testing.assert_allclose(found["score_1"].to_numpy(), scores, atol=1e-12)
    assert found["prediction"].null_count == np.isnan(scores).sum() > 0
    assert f"{is_changed.sum()} rows of churn are left out, as they lack a link" in capsys.readouterr().err


def test_the_latest_questions_are_test_rows_whatever_their_keys(tmp_path):
    keys = [str(100 + i % 3) for i in range(58)] + ["007", None]
    sold = {"productId": keys, "date": day(np.arange(60) // 3 * 30), "label": np.arange(60) % 2}
    tables = {name: SHOP[name] for name in ("customers", "products", "orders")} | {"sold": sold}
    folder = train(None, keys_for(tmp_path, tables, "sold") | {"run.max_steps": 1}).run_dir
    lines = predict(folder, "test.csv", split="test").read_text().replace('"', "").splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == [*keys[1 - len(lines) : -1], ""]
    assert lines[-2] == f"007,{sold['date'][-1]},,,"
    vectors = predict(folder, split="test", output="embeddings")["embedding"].to_pylist()
    assert np.isnan(vectors).all(1).tolist() == [False] * (len(lines) - 3) + [True] * 2


def test_rows_without_ids_are_named_by_their_keys(tmp_path):
    orders = {name: column for name, column in with_target(SHOP, "orders")["orders"].items() if name != "orderId"}
    orders["customerId"] = pa.array(orders["customerId"], mask=np.arange(450) == 449)
    del orders["productId"]
    tables = {"customers": CUSTOMERS, "orders": ORDERS, "returns": orders}
    found = predict(train(None, keys_for(tmp_path, tables, "returns") | {"train.epochs": 1}).run_dir, split="test")
    assert found.column_names[:4] == ["row", "customerId", "date", "prediction"]
    assert found["customerId"].to_pylist() == [*ORDERS["customerId"][-len(found) : -1], None]
