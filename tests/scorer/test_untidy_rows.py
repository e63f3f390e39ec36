"""Added rows that look like an untidy export are read as the importer reads them."""

import csv
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest

from distgnn import Scorer, predict, train
from distgnn.errors import DataError
from tests.scorer.runs import QUICK, Case, Trained, assert_same_rows

PATIENTS = [str(UUID(int=i)) for i in range(20)]


def visit(number, **cells):
    """The first few name a ward that is not listed."""
    keys = {"patient_id": PATIENTS[number % 20], "visit_no": number // 20, "ward_id": 9 if number < 3 else number % 4}
    return keys | {"admitted": str(np.datetime64("2024-01-01") + number), "cost": f"{37 * number},5"} | cells


def lab(number, **cells):
    return {"patient_id": PATIENTS[number % 20], "visit_no": number // 20, "value": f"{number % 7},25"} | cells


TABLES = {
    "patients": [{"patient_id": name, "age": 20 + 7 * i % 50} for i, name in enumerate(PATIENTS)],
    "wards": [{"ward_id": i, "beds": 10 + i} for i in range(4)],
    "visits": [visit(i) for i in range(60)],
    "labs": [lab(i % 60) for i in range(90)],
    "relapse": [
        {"patient_id": name, "date": day, "label": i % 2}
        for day in ("2024-01-25", "2024-02-08", "2024-02-22")
        for i, name in enumerate(PATIENTS)
    ],
}


def write(folder, added):
    folder.mkdir()
    for name, rows in TABLES.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
            writer.writeheader()
            writer.writerows(rows + added.get(name, []))
    return {"data.tables": str(folder)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    keys = {"data.target": "relapse", "data.cache": str(folder / "cache"), "run.dir": str(folder / "run")}
    train(None, QUICK | keys | write(folder / "tables", {}) | {"run.max_steps": 1})
    return folder / "run"


def test_unknown_keys_decimal_commas_and_rows_dated_by_two_columns(run, tmp_path):
    visits = [visit(60, cost="1.200"), visit(61, ward_id=77, cost="900"), visit(62, patient_id="NULL", cost="80")]
    add = {"visits": visits, "labs": [lab(60), lab(61), lab(3)]}
    newer, scorer = write(tmp_path / "newer", add), Scorer(run)
    with pytest.raises(DataError, match=r"row 3 has its time from the row of visits .* Give it that admitted"):
        scorer.score(PATIENTS, add=add)
    of_new_visits = add | {"labs": add["labs"][:2]}
    dated = add | {"labs": [lab(i, admitted=visit(i)["admitted"]) for i in (60, 61, 3)]}
    for at in ("2024-02-20", "2024-06-01"):
        expected = predict(run, None, newer, nodes=PATIENTS, at=at)
        assert_same_rows(scorer.score(PATIENTS, at, dated), expected)
        assert_same_rows(scorer.score(PATIENTS[:2], at, of_new_visits), expected[:2])


def test_ids_and_cells_as_a_database_driver_gives_them(run):
    typed = visit(60, patient_id=UUID(int=0), cost=Decimal("2220.5"), admitted=np.datetime64("2024-03-01T00:00"))
    scorer = Scorer(run)
    expected = scorer.score(PATIENTS[:1], add={"visits": [visit(60)]})
    assert_same_rows(scorer.score([UUID(int=0)], add={"visits": [typed]}), expected)


def test_an_edge_that_the_run_would_drop_changes_nothing(tmp_path):
    scorer = Trained(Case({"data.unknown_nodes": "drop"}), tmp_path).scorer
    assert_same_rows(scorer.score(["u1"], add={"edges": [{"src": "nobody", "dst": "u1"}]}), scorer.score(["u1"]))
