"""pandas, Polars and Arrow tables in place of files."""

import io

import pyarrow as pa
import pyarrow.csv
import pytest

import distgnn
from distgnn.cluster.store_users import keep_for_run
from distgnn.data.config import DataConfig
from distgnn.data.tables import frames
from distgnn.data.tables.given_rows import GivenRows
from distgnn.data.tables.id_lists import read_columns
from distgnn.errors import ConfigError, DataError
from tests.data.tables import EDGES, NODES, all_ids, prepared

pytestmark = pytest.mark.heavy
FORMS = {
    "Arrow": lambda table: table,
    "a stream": lambda table: table.to_reader(max_chunksize=2),
    "pandas": lambda table: pytest.importorskip("pandas").DataFrame(table.to_pydict()),
    "pandas with an index": lambda table: FORMS["pandas"](table).set_index(table.column_names[0]),
    "Polars": lambda table: pytest.importorskip("polars").DataFrame(table.to_pydict()),
    "Polars with categories": lambda table: categorical(FORMS["Polars"](table)),
}


def categorical(frame):
    polars = pytest.importorskip("polars")
    return frame.cast({polars.String: polars.Categorical})


def arrow(text):
    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    return pyarrow.csv.read_csv(io.BytesIO(text.encode()), convert_options=options)


def prepare(nodes, edges, **keys):
    return distgnn.prepare(None, {"cluster.mode": "local", "data": {"nodes": nodes, "edges": edges, **keys}})


@pytest.mark.parametrize("form", FORMS)
def test_a_frame_gives_the_store_and_the_ids_of_its_file(tmp_path, form):
    nodes, edges = arrow(NODES), arrow(EDGES)
    assert prepare(FORMS[form](nodes), FORMS[form](edges)).fingerprint == prepared(tmp_path).fingerprint
    assert read_columns(FORMS[form](nodes), 1, DataConfig())[0][0].to_pylist() == nodes["id"].to_pylist()
    assert read_columns(FORMS[form](edges), 2, DataConfig())[0][1].to_pylist() == edges["dst"].to_pylist()


def test_a_frame_is_known_by_its_content(tmp_path):
    first = prepare(arrow(NODES), arrow(EDGES), cache=tmp_path)
    assert prepare(arrow(NODES), arrow(EDGES), cache=tmp_path).path == first.path
    assert prepare(arrow(NODES.replace("31", "32")), arrow(EDGES), cache=tmp_path).fingerprint != first.fingerprint
    assert len(list(tmp_path.glob("tables/*.parquet"))) == 3


def test_idle_frames_go_unless_a_run_was_trained_on_them(tmp_path, monkeypatch):
    def saved():
        return set(tmp_path.glob("tables/nodes.*"))

    keep_for_run(prepare(arrow(NODES), arrow(EDGES), cache=tmp_path).path, str(tmp_path))
    of_run = saved()
    prepare(arrow(NODES.replace("31", "32")), arrow(EDGES), cache=tmp_path)
    idle = saved() - of_run
    monkeypatch.setattr(frames, "IDLE_SECONDS", -1)
    prepare(arrow(NODES.replace("31", "33")), arrow(EDGES), cache=tmp_path)
    assert len(idle) == 1
    assert len(saved() - idle) == len(saved()) == 2
    assert of_run < saved()


def test_a_column_of_mixed_types_is_named():
    with pytest.raises(DataError, match="column src"):
        prepare(arrow(NODES), pytest.importorskip("pandas").DataFrame({"src": [7, "u9"], "dst": ["bo", "cy"]}))


def test_a_query_that_was_never_run_is_no_table():
    with pytest.raises(ConfigError, match=r"data\.edges is a LazyFrame, but must be a path"):
        prepare(arrow(NODES), FORMS["Polars"](arrow(EDGES)).lazy())


def test_an_index_that_pandas_keeps_as_a_range_gives_the_ids():
    pandas = pytest.importorskip("pandas")
    nodes = pandas.DataFrame({"label": [0, 1, 0, 1]}, pandas.RangeIndex(1, 9, 2, name="id"))
    assert all_ids(prepare(nodes, pa.table({"src": [1], "dst": [3]}))) == [1, 3, 5, 7]


def test_a_run_on_frames_is_opened_again_and_predicts_for_frames(tmp_path):
    nodes, edges = (FORMS["pandas"](arrow(text)) for text in (NODES, EDGES))
    keys = {"cluster.mode": "local", "train.epochs": 1, "run.dir": tmp_path / "run"}
    distgnn.train(None, keys | {"data.nodes": nodes, "data.edges": edges})
    for overrides in (None, {"data.nodes": nodes[::-1], "data.edges": arrow(EDGES).to_reader()}):
        out = distgnn.predict(tmp_path / "run", tmp_path / "out.csv", overrides, nodes=nodes[3:5])
        assert pyarrow.csv.read_csv(out)["id"].to_pylist() == ["ann", "bo"]


def test_added_rows_take_a_pandas_range_as_their_ids_unless_the_table_was_cut_since():
    frame = pytest.importorskip("pandas").DataFrame({"x": [1.0, 2.0, 3.0]}).rename_axis("id")
    assert GivenRows(frame, "add").ids("id").tolist() == ["0", "1", "2"]
    cut = GivenRows(pa.Table.from_pandas(frame).slice(1), "add")
    assert (cut.names, cut.numbers("x").tolist()) == (["x"], [2.0, 3.0])
