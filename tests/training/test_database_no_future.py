"""Whatever happens in a database at or after an example's time, neither its score nor training changes."""

import numpy as np
import pytest

from distgnn import predict, prepare, train
from distgnn.training.tasks.metrics import Ranking
from tests.generated_shop import day, keys_for, rows, shop, split_of, with_target, write
from tests.partition.threads import use_threads
from tests.support import losses
from tests.training.test_recovery import THREE_HOSTS, TWO_HOSTS, assert_same_run, dying

TARGETS = ["churn", "offers", "orders", "ratings"]
DELAY = 20
LATE_COLUMNS, FIXED = ("label", "refund"), ("date", "signed_up", "split", "orderId")


@pytest.fixture(scope="module", params=TARGETS)
def run(request, tmp_path_factory):
    target, folder = request.param, tmp_path_factory.mktemp(request.param)
    tables = with_target(shop(customers=30, orders=450), target)
    tables[target] = tables[target] | {"split": split_of(tables[target]["date"])}
    keys = keys_for(folder, tables, target) | {"data.label_delay": f"{DELAY}d"}
    return target, tables, keys, train(None, keys | {"run.dir": folder / "run"})


def shuffled_from(time, tables, rng, spared=()):
    """Rows from `time` on swap their columns and keys, and so do the labels that are not yet known by then."""
    changed = {"products": tables["products"]}
    for name, table in tables.items():
        if name == "products":
            continue
        times, changed[name] = table.get("date", table.get("signed_up")), dict(table)
        for column in table.keys() - {*FIXED, "customerId" if name == "customers" else ""}:
            is_late = times + (DELAY if column in LATE_COLUMNS else 0) >= time
            is_late &= times >= time if column in spared else True
            changed[name][column] = table[column].copy()
            changed[name][column][is_late] = rng.permutation(table[column][is_late])
    return changed


def scores(result, tables, folder):
    return predict(result.run_dir, None, {"data.tables": write(folder, tables)})["score_1"].to_numpy()


def test_an_example_sees_its_past_and_its_own_keys_and_nothing_else(run, tmp_path):
    target, tables, _, result = run
    rng, table = np.random.default_rng(list(target.encode())), tables[target]
    row = rng.choice(np.flatnonzero((table["date"] > day(380)) & (table["date"] < day(520))))
    time, customer = table["date"][row], table["customerId"][row]
    before = predict(result.run_dir)["score_1"].to_numpy()

    future = shuffled_from(time, tables, rng)
    for column in table.keys() - {*LATE_COLUMNS}:  # a row is its own input
        future[target][column] = future[target][column].copy()
        future[target][column][row] = table[column][row]
    future[target]["label"][row] = 1 - table["label"][row]
    # Half of the later orders go, and the example's customer gets one at its very time.
    orders = future["orders"]
    kept = (orders["date"] <= time) | (rng.random(len(orders["date"])) < 0.5)
    fresh = rows(orders, [0]) | {"orderId": [9999], "customerId": [customer], "date": [time]}
    future["orders"] = {name: np.append(column[kept], fresh[name]) for name, column in orders.items()}
    earlier = np.append(np.flatnonzero(table["date"] < time), row)
    np.testing.assert_allclose(scores(result, future, tmp_path / "future")[earlier], before[earlier], atol=1e-12)

    future["orders"]["date"][-1] -= 1  # the same order a day earlier must show, or the test could not fail
    assert abs(scores(result, future, tmp_path / "past")[row] - before[row]) > 1e-9


def test_training_is_the_same_whatever_follows_it_and_on_three_hosts_that_lose_one(run, tmp_path, monkeypatch):
    target, tables, keys, result = run
    encoding = prepare(None, keys).encoding
    future = shuffled_from(day(360), tables, np.random.default_rng(0), spared=LATE_COLUMNS)
    other = train(None, keys | keys_for(tmp_path, future, target) | {"run.dir": tmp_path / "other", "run.max_steps": 1})
    assert losses(other.run_dir)[0] == losses(result.run_dir)[0]
    assert prepare(None, keys_for(tmp_path, future, target) | {"data.label_delay": f"{DELAY}d"}).encoding == encoding

    if target == "churn":
        made = use_threads(monkeypatch, tmp_path, [THREE_HOSTS, TWO_HOSTS], dying([1], step=1))
        assert_same_run(train(None, keys | {"run.dir": tmp_path / "hosts"}), result)
        assert made[0].groups == 2


def test_equal_questions_tie_whatever_the_last_bits_of_their_scores():
    ranking = Ranking(["auroc"])
    ranking.add(np.array([0.3, np.nextafter(0.3, 1), 0.3 + 1e-9]), np.array([0, 1, 1]))
    assert ranking.means() == {"auroc": 0.75}
