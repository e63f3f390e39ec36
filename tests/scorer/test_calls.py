"""What a call takes, what it refuses, and that calls leave each other alone."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from distgnn import DistGNNError, Scorer, predict
from distgnn.api.scorer import call
from distgnn.sampling.overlay import OverlaidRows
from tests.scorer.runs import Case, Trained, assert_same_rows
from tests.test_formats import FORMATS

NODE = {"id": "new", "age": 31.5, "land": "se", "time": 115}
EDGE = {"src": "u3", "dst": "new", "time": 110, "amount": 2.0}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Trained(Case({}, "age land time label", "time amount"), tmp_path_factory.mktemp("run"))


def test_rows_may_come_in_any_form_and_spelling(run):
    expected = run.scorer.score(["new"], add={"nodes": [NODE], "edges": [EDGE]})
    as_text = {" Age ": "31.5", "LAND": " SE", "Id": "new", "time": "115", "unused": {"a": 1}}
    forms = [NODE, [as_text], {name: [cell] for name, cell in NODE.items()}, pa.Table.from_pylist([NODE])]
    forms += [
        pytest.importorskip("pandas").DataFrame([NODE]).set_index("id"),
        pytest.importorskip("polars").DataFrame([NODE]),
    ]
    for nodes in forms:
        assert run.scorer.score("new", add={"Nodes": nodes, "edges": EDGE}) == expected
    assert run.scorer.score(["new"], add={"nodes": [NODE], "edges": []}) != expected


def test_at_and_a_table_of_questions_say_when_to_ask(run):
    ids, questions = ["u1", "u2", "u1"], pa.table({"id": ["u1", "u2", "u1"], "time": [30, 80, 90]})
    assert_same_rows(run.scorer.score(ids, at=30), run.predict(nodes=ids, at=30))
    assert_same_rows(run.scorer.score(questions.to_pylist()), run.predict(questions=questions))
    later = {"edges": [EDGE | {"dst": "u1", "time": 30}]}
    assert_same_rows(run.scorer.score(ids, at=30, add=later), run.scorer.score(ids, at=30), 1e-7)
    assert run.scorer.score(ids, at=31, add=later) != run.scorer.score(ids, at=31)


def test_a_call_that_goes_in_several_batches_keeps_its_order(run, monkeypatch):
    expected = run.scorer.score(run.ids())
    monkeypatch.setattr(call, "BATCH_ENTRIES", 200)
    assert_same_rows(run.scorer.score(run.ids()), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ids": ["u1", "U2"]}, "entry 2: 'U2' is not an id in"),
        ({"ids": [None]}, "entry 1: None is not an id"),
        ({"ids": [["u1", "u2"]]}, "is not an id"),
        ({"ids": None}, "None is not an id or a list"),
        ({"ids": ["\ud800"]}, "not valid text"),
        ({"ids": [{"name": "u1"}]}, "lacks the column id"),
        ({"at": "soon"}, "at is 'soon'"),
        ({"fanouts": [2]}, "a list of 2"),
        ({"fanouts": [0, 2]}, "a positive integer"),
        ({"add": [NODE]}, "a dict from a table's name"),
        ({"add": {"node": [NODE]}}, "but the run has nodes, edges. Did you mean nodes?"),
        ({"add": {"nodes": "new"}}, "add['nodes'] is a str"),
        ({"add": {"nodes": [NODE, NODE]}}, "row 2: 'new' is already an id in an earlier row"),
        ({"add": {"nodes": [NODE | {"id": "u1"}]}}, "row 1: 'u1' is already an id"),
        ({"add": {"nodes": [NODE | {"id": None}]}}, "row 1: id is empty"),
        ({"add": {"nodes": [NODE, NODE | {"id": "b", "age": "old"}]}}, "row 2: age 'old' is not a number"),
        ({"add": {"nodes": [NODE | {"age": [1, 2]}]}}, "age is list"),
        ({"add": {"nodes": [NODE | {"land": {"a": 1}}]}}, "land is struct"),
        ({"add": {"nodes": [{"id": "new", "time": 3, "land": "se"}]}}, "lacks the column age"),
        ({"add": {"nodes": {"id": ["a", "b"], "age": [1]}}}, "cannot be read"),
        ({"add": {"edges": [EDGE]}}, "add['edges'], row 1: dst 'new' is not an id"),
        ({"add": {"edges": [EDGE | {"dst": "u1", "time": None}]}}, "row 1: time (empty) is not a time"),
        ({"add": {"edges": [EDGE | {"dst": "u1", "time": "2024-01-01"}]}}, "the run's times were plain numbers"),
    ],
)
def test_a_bad_call_names_its_cause_and_harms_no_other(run, arguments, message):
    before = run.scorer.score(["u1"])
    with pytest.raises(DistGNNError, match=re.escape(message)):
        run.scorer.score(**{"ids": ["u1"]} | arguments)
    assert run.scorer.score(["u1"]) == before


def test_limits_are_enforced_before_the_work(run, monkeypatch):
    scorer = Scorer(run.path, most_ids=3, most_rows=2, most_edges=30)
    assert len(scorer.score(["u1"], fanouts=[1, 1])) == 1
    picked = []
    pick = OverlaidRows.pick
    monkeypatch.setattr(OverlaidRows, "pick", lambda *given: picked.append(pick(*given)) or picked[-1])
    for arguments, message in [
        ({"ids": range(10**12)}, "may ask about 3 examples"),
        ({"ids": map(str, range(10**12))}, "may ask about 3 examples"),
        ({"ids": ["u1"], "add": {"nodes": [NODE], "edges": 2 * [EDGE]}}, "add has 3 rows, and the limit is 2"),
        ({"ids": ["u1", "u2"], "at": 200, "fanouts": [-1, -1]}, "the limit is 30"),
    ]:
        with pytest.raises(DistGNNError, match=message):
            scorer.score(**arguments)
    assert 0 < sum(len(each.sources) for each in picked) <= 30


def test_threads_get_what_they_would_get_alone(run, capsys):
    def ask(number):
        edges = [EDGE | {"src": f"u{number}"}]
        return run.scorer.score(["new", f"u{number}"], at=200, add={"nodes": [NODE], "edges": edges})

    alone = list(map(ask, range(32)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(32))) == alone
    assert len({table["score_1"][0].as_py() for table in alone}) > 16
    assert capsys.readouterr().err == ""


def test_opening_imports_no_ray_and_nothing_slow(run):
    slow = ("ray", "torchmetrics", "tensorboard", "torch._dynamo", "pandas", "boto3", "scipy")
    code = f"import sys, distgnn; distgnn.Scorer({str(run.path)!r}); print(sys.modules.keys() & set({slow}))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "set()"


@pytest.mark.parametrize("name", ["v1", "v2", "v2_labor", "v2_time_cuts", "v2_link"])
def test_a_released_run_gives_its_predictions(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMATS / name, tmp_path / "copy", copy_function=shutil.copy))
    scorer, pairs = Scorer("checkpoint.safetensors"), [("a1", "a2"), ("a24", "a14")]
    expected = predict("checkpoint.safetensors", pairs=pairs if name == "v2_link" else None)
    asked = pairs if name == "v2_link" else expected["id"]
    assert_same_rows(scorer.score(asked), expected)
    assert len(scorer.explain(asked[:1])) > 0


def test_a_neighbors_effect_is_what_its_edge_adds_to_the_log_odds(run):
    def log_odds(edges):
        row = run.scorer.score("new", add={"nodes": nodes, "edges": edges}).to_pylist()[0]
        return np.log(row["score_1"] / row["score_0"])

    edges = [EDGE, EDGE | {"src": "other", "time": 90}]
    nodes = [NODE, NODE | {"id": "other", "age": 70}]
    reasons = run.scorer.explain("new", add={"nodes": nodes, "edges": edges}, k=50).to_pylist()
    effects = {(row["reason_kind"], row["reason"]): row["effect"] for row in reasons}
    assert effects["neighbor", "other"] == pytest.approx(log_odds(edges) - log_odds(edges[:1]), abs=1e-5)
    assert effects["relation", "edge"] == pytest.approx(log_odds(edges) - log_odds([]), abs=1e-5)
    assert run.scorer.explain(["u1", "u2"], at=70) == run.predict(output="explanations", nodes=["u1", "u2"], at=70)
