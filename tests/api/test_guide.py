import shlex
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

from distgnn import train
from distgnn.cli import main
from tests.api.tables import as_in_the_guide
from tests.generated_shop import rows, shop, write
from tests.support import shared_data
from tests.test_doc_examples import GUIDE, PAGES, shell_lines

FROM_A_FOLDER, FROM_TWO_TABLES = PAGES[GUIDE].split("## With two tables")


def run_commands(text):
    for line in shell_lines(text):
        assert main(shlex.split(line)[1:]) == 0, line


def test_the_guides_commands_find_who_will_stop_ordering(in_tmp_path):
    tables, june = shop(customers=80, orders=1500), np.datetime64("2024-06-01")
    orders, customers, churn = tables["orders"], tables["customers"]["customerId"], tables["churn"]
    known = {"orders": rows(orders, orders["date"] < june), "churn": rows(churn, churn["date"] + 30 <= june)}
    write(Path("shop"), tables | known)
    write(Path("shop_in_december"), tables)
    write(Path(), {"asked": {"customerId": customers[:3], "date": np.full(3, june)}})
    run_commands(FROM_A_FOLDER)
    risk, answers, december = (pyarrow.csv.read_csv(f"{name}.csv") for name in ("risk", "answers", "december"))
    assert risk.column_names == ["customerId", "date", "prediction", "score_0", "score_1"]
    in_june = orders["customerId"][(orders["date"] >= june) & (orders["date"] < june + 30)]
    assert roc_auc_score(~np.isin(customers, in_june), risk["score_1"]) > 0.75
    np.testing.assert_allclose(answers["score_1"], risk["score_1"][:3], atol=1e-5)
    assert december["customerId"].to_pylist() == customers.tolist()
    assert "auroc" in Path("churn.html").read_text()


def test_the_commands_for_two_tables_score_accounts_whose_labels_they_never_saw(tmp_path, in_tmp_path):
    fraud, in_june = as_in_the_guide(tmp_path, 0, labelled=400), as_in_the_guide(tmp_path / "june", 1, labelled=0)
    run_commands(FROM_TWO_TABLES)
    scores = pyarrow.csv.read_csv("scores.csv")
    assert scores.column_names == ["id", "prediction", "score_ok", "score_fraud"]
    assert roc_auc_score(fraud[400:], scores["score_fraud"][400:]) > 0.85
    assert roc_auc_score(in_june, pq.read_table("june.parquet")["score_fraud"]) > 0.85
    assert "average_precision" in (tmp_path / "fraud.html").read_text()


def test_tolokers_gives_a_useful_model_with_no_tuning_and_its_config_runs(in_tmp_path):
    folder = shared_data("tolokers")
    data = {"nodes": folder / "nodes.csv", "edges": folder / "edges.csv.gz", "label": "label", "undirected": True}
    settings = {"data": data, "eval.metric": "auroc", "cluster.mode": "local"}
    assert train(None, settings | {"train.epochs": 2}).test["auroc"] > 0.77
    assert train("tolokers_sage", settings | {"train.epochs": 3}).test["auroc"] > 0.77
