import re
import shlex

import pyarrow.csv
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

from distgnn import train
from distgnn.cli import main
from tests.api.tables import as_in_the_guide
from tests.support import ROOT, shared_data


def test_the_guides_commands_score_accounts_whose_labels_they_never_saw(tmp_path, in_tmp_path):
    fraud, in_june = as_in_the_guide(tmp_path, 0, labelled=400), as_in_the_guide(tmp_path / "june", 1, labelled=0)
    for command in re.findall(r"```sh\ndistgnn (.*?)```", (ROOT / "docs" / "guide.md").read_text(), re.DOTALL):
        assert main(shlex.split(command.replace("\\\n", ""))) == 0
    scores = pyarrow.csv.read_csv("scores.csv")
    assert scores.column_names == ["id", "prediction", "score_ok", "score_fraud"]
    assert roc_auc_score(fraud[400:], scores["score_fraud"][400:]) > 0.85
    assert roc_auc_score(in_june, pq.read_table("june.parquet")["score_fraud"]) > 0.85
    assert "average_precision" in (tmp_path / "fraud.html").read_text()


def test_tolokers_gives_a_useful_model_with_no_tuning_and_its_config_runs(in_tmp_path):
    folder = shared_data("tolokers")
    data = {"nodes": folder / "nodes.csv", "edges": folder / "edges.csv.gz", "label": "label", "undirected": True}
    settings = {"data": data, "eval.metric": "auroc", "cluster.mode": "local"}
    assert train(None, settings).test["auroc"] > 0.77
    assert train("tolokers_sage", settings | {"train.epochs": 3}).test["auroc"] > 0.77
