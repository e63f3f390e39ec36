"""A database's rows, keys and times in its store."""

import shutil
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import distgnn
from distgnn.api.inspection.schema import schema_lines
from distgnn.data.database import columns
from distgnn.data.prepare import prepare_like
from distgnn.errors import ConfigError, DataError
from tests.data.databases import SHOP, columns_of, config_of, edges_in, name_of, prepared
from tests.generated_shop import QUICK
from tests.partition.threads import use_threads
from tests.training.test_recovery import THREE_HOSTS, assert_same_run

BOUGHT = [
    ("orders/1", "customers/7", "2024-01-03"),
    ("orders/2", "customers/8", "2024-01-09"),
    ("orders/3", "customers/7", "2024-02-01"),
    ("orders/4", "customers/9", "2024-02-11"),
    ("orders/5", "customers/8", "2024-03-15"),
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("shop"))


def changed(table, old, new):
    assert old in SHOP[table]
    return SHOP | {table: SHOP[table].replace(old, new)}


def test_a_row_is_a_node_and_a_key_an_edge_with_its_reverse(shop):
    assert [(kind.name, kind.num_nodes) for kind in shop.node_types] == [
        ("customers", 4),
        ("orders", 5),
        ("products", 3),
    ]
    assert edges_in(shop, "orders.customer_id") == BOUGHT
    assert edges_in(shop, "rev_orders.customer_id") == sorted(((b, a, t) for a, b, t in BOUGHT), key=str)
    assert [name_of(shop, node) for node in shop.seeds["test"].nodes[:, 0]] == ["customers/10", "customers/8"]


def test_customer_7_and_product_7_are_two_nodes(shop):
    (customer,), (product,) = (shop.rows_of(pa.array([7]), kind) for kind in (0, 2))
    assert (name_of(shop, customer), name_of(shop, product)) == ("customers/7", "products/7")
    assert shop.ids([customer, product]).to_pylist() == [7, 7]


def test_a_birth_date_is_a_feature_and_a_later_date_is_not(shop, tmp_path):
    assert (columns_of(shop, "customers"), columns_of(shop, "orders")) == (["age", "born"], ["quantity"])
    assert columns_of(prepared(tmp_path, changed("orders", "shipped_at", "zugestellt")), "orders") == ["quantity"]


def test_skipped_columns_are_no_time_link_or_feature(tmp_path):
    store = prepared(tmp_path, SHOP, "data.schema.orders.skip=product_id,Quantity,ordered_at")
    orders = store.encoding["tables"]["orders"]
    assert (orders["time"], orders["links"], orders["features"]) == ("shipped_at", {"customer_id": "customers"}, [])


def test_self_links_and_two_keys_into_one_table_are_relations_of_their_own(tmp_path):
    tables = SHOP | {"customers": "customer_id,referrer_id,parent_customer_id\n7,,8\n8,7,\n9,7,10\n10,9,\n"}
    store = prepared(tmp_path, tables)
    referred = [("customers/10", "customers/9", None), *((f"customers/{i}", "customers/7", None) for i in (8, 9))]
    assert edges_in(store, "customers.referrer_id") == referred
    parents = [("customers/10", "customers/9", None), ("customers/8", "customers/7", None)]
    assert edges_in(store, "rev_customers.parent_customer_id") == parents
    assert len(set(store.relation_names)) == 8


def test_empty_and_dangling_keys_give_no_edge_and_are_counted(tmp_path):
    more = "6,,7,1,2024-03-16,\n7,NULL,7,1,2024-03-16,\n8,99,7,1,2024-03-16,\n"
    store = prepared(tmp_path, SHOP | {"orders": SHOP["orders"] + more})
    assert edges_in(store, "orders.customer_id") == BOUGHT
    assert len(edges_in(store, "orders.product_id")) == 8
    assert any("2 (25.0%) empty keys, and 1 (12.5%) that are not in customers" in note for note in store.notes)
    assert any("62.5% match, 2 empty, 1 dangling" in line for line in schema_lines(store))


@pytest.mark.parametrize("saved_as", ["text keys", "text ids", "float keys"])
def test_7_0_is_the_key_7(shop, tmp_path, saved_as):
    orders = pyarrow.csv.read_csv(pa.BufferReader(SHOP["orders"].encode())).to_pydict()
    tables = {
        "text keys": changed("orders", "\n1,7,", "\n1,7.0,"),
        "text ids": SHOP | {"products": "product_id,price\n7.0,2.5\n8.0,10.25\n20.0,4.75\n"},
        "float keys": SHOP | {"orders": orders | {"customer_id": np.array(orders["customer_id"], float)}},
    }[saved_as]
    assert prepared(tmp_path, tables).fingerprint == shop.fingerprint


def test_keys_of_which_none_matches_and_repeated_ids_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"orders.csv, line 2: product_id is not among the ids of products"):
        prepared(tmp_path, SHOP | {"products": "product_id,price\nP7,2.5\nP8,1\n"})
    with pytest.raises(DataError, match=r"line 4: product_id '7' is already at .*line 2"):
        prepared(tmp_path, changed("products", "20,", "7,"))


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """With a table without features, two without rows, and one that no question's node reaches."""
    tables = SHOP | {
        "products": "product_id,brand_id\n7,1\n8,1\n20,\n",
        "brands": "brand_id\n1\n",
        "returns": "return_id,order_id,date,reason\n",
        "wishes": {"customer_id": pa.array([], pa.int64()), "product_id": pa.array([], pa.int64())},
    }
    return prepared(tmp_path_factory.mktemp("sparse"), tables)


def test_tables_without_features_or_rows_give_one_trainers_run_on_three_hosts(sparse, tmp_path, monkeypatch):
    assert [kind.num_nodes for kind in sparse.node_types] == [1, 4, 5, 3, 0]
    assert edges_in(sparse, "returns.order_id") == edges_in(sparse, "wishes") == []
    keys = QUICK | {"data.tables": sparse.name, "data.target": "churn"}
    alone = distgnn.train(None, keys | {"run.dir": tmp_path / "alone"})
    scores = distgnn.predict(alone.run_dir, split="test").to_pydict()
    assert scores["customer_id"] == [10, 8]  # the first has no earlier row
    assert 0 < min(scores["score_1"]) < max(scores["score_1"]) < 1
    use_threads(monkeypatch, tmp_path, [THREE_HOSTS])  # more trainers than questions, so one has no edge at all
    assert_same_run(distgnn.train(None, keys | {"run.dir": tmp_path / "shared"}), alone)


def test_an_undated_row_takes_its_parents_time_and_no_edge_is_earlier_than_its_ends(tmp_path):
    tables = SHOP | {
        "lines": "line_id,order_id,product_id\n1,2,20\n2,5,8\n3,99,7\n4,,7\n",
        "notes": "note_id,line_id,customer_id\n1,1,9\n",
        "reviews": "review_id,order_id,customer_id,date\n1,3,7,2024-01-20\n",
    }
    store = prepared(tmp_path, tables)
    expected = [("lines/1", "products/20", "2024-01-09"), ("lines/2", "products/8", "2024-03-15")]
    assert edges_in(store, "lines.product_id") == expected
    assert edges_in(store, "notes.customer_id") == [("notes/1", "customers/9", "2024-01-09")]
    assert edges_in(store, "reviews.order_id") == [("reviews/1", "orders/3", "2024-02-01")]
    assert any("lines: 2 rows point to no row that has a time" in note for note in store.notes)


def test_a_key_to_a_later_row_does_not_move_its_own_row(tmp_path):
    store = prepared(tmp_path, SHOP | {"customers": "customer_id,last_order_id\n7,3\n8,5\n9,4\n10,\n"})
    assert edges_in(store, "orders.customer_id") == BOUGHT
    assert edges_in(store, "customers.last_order_id")[0] == ("customers/7", "orders/3", "2024-02-01")


def test_a_row_whose_time_is_empty_is_never_known(tmp_path):
    store = prepared(tmp_path, changed("orders", "2024-01-09", ""))
    assert edges_in(store, "orders.customer_id") == BOUGHT[:1] + BOUGHT[2:]
    assert "warning: orders: 1 rows have no ordered_at, and their links are left out" in store.notes
    with pytest.raises(DataError, match=r"churn.csv, line 3: date \(empty\) is not a time"):
        prepared(tmp_path, changed("churn", "8,2024-02-01", "8,"))


@pytest.mark.parametrize(
    ("spelled", "shown"),
    [
        ("2024-01-09T01:30:00+02:00", "2024-01-08 23:30:00"),
        ("2024-01-09 14:30:00.000", "2024-01-09 14:30:00"),
        ("1900-01-01", "1900-01-01"),
        ("9999-12-31", "253402214400"),
    ],
)
def test_dates_timestamps_zones_and_far_years_share_one_time_line(tmp_path, spelled, shown):
    store = prepared(tmp_path, changed("orders", "2024-01-09", spelled))
    assert edges_in(store, "orders.customer_id") == [BOUGHT[0], (*BOUGHT[1][:2], shown), *BOUGHT[2:]]


@pytest.mark.parametrize(("asked", "units"), [("1706745600", "seconds"), ("2024-02-01", "dates")])
def test_times_in_different_units_are_refused_with_both_columns(tmp_path, asked, units):
    tables = SHOP | {
        "orders": "order_id,customer_id,createdAt\n1,7,1704240000000\n2,8,1704758400000\n",
        "churn": f"customer_id,date,label\n7,{asked},0\n8,{asked},1\n",
    }
    with pytest.raises(DataError, match=rf"churn.csv: date has {units} .*orders.csv: createdat has milliseconds"):
        prepared(tmp_path, tables)


def test_a_spreadsheets_day_numbers_are_never_taken_for_features(tmp_path):
    orders = "order_id,customer_id,ordered_at,shipped_at,amount\n1,7,45294,45296,5\n2,8,45300,45342,6\n"
    with pytest.raises(DataError, match="ordered_at has plain numbers"):
        prepared(tmp_path, SHOP | {"orders": orders})
    store = prepared(tmp_path, {"churn": "customer_id,date,label\n7,45310,0\n8,45310,1\n"})
    assert edges_in(store, "orders.customer_id")[0] == ("orders/1", "customers/7", "45294")
    assert columns_of(store, "orders") == ["amount"]


def test_encoders_know_nothing_of_what_comes_after_training(shop, tmp_path):
    later = changed("orders", "5,8,8,7,", "6,11,21,500,2024-03-20,\n5,8,8,7000,")
    later |= {"customers": SHOP["customers"] + "11,99,1930-01-01\n", "products": SHOP["products"] + "21,900.5\n"}
    encoding = prepared(tmp_path, later).encoding
    assert [encoding[key] for key in ("tables", "bins", "time")] == [
        shop.encoding[key] for key in ("tables", "bins", "time")
    ]


def test_newer_tables_are_read_by_the_runs_schema_and_encoders(shop, tmp_path):
    newer = changed("orders", "\n1,7,", "\n6,10,7,9,2024-05-01,\n1,7,") | {"churn": None, "extra": "order_id,x\n1,2\n"}
    store = prepare_like(config_of(tmp_path, newer), shop.encoding)
    assert edges_in(store, "orders.customer_id") == [*BOUGHT, ("orders/6", "customers/10", "2024-05-01")]
    assert np.array_equal(np.delete(store.features, 4, axis=0), shop.features)
    with pytest.raises(ConfigError, match=r"orders\.time is shipped_at, but the run's was ordered_at"):
        prepare_like(config_of(tmp_path, {}, "data.schema.orders.time=shipped_at"), shop.encoding)
    shutil.rmtree(tmp_path / "db")
    with pytest.raises(DataError, match="needs the table products"):
        prepare_like(config_of(tmp_path, SHOP | {"products": None}), shop.encoding)


def test_a_store_goes_stale_when_any_table_changes_or_is_added(tmp_path):
    first = prepared(tmp_path)
    assert prepared(tmp_path, {}).path == first.path
    edited = prepared(tmp_path, {"products": SHOP["products"].replace("2.5", "3.5")})
    added = prepared(tmp_path, {"visits": "visit_id,customer_id\n1,7\n"})
    assert len({first.fingerprint, edited.fingerprint, added.fingerprint}) == 3


RATINGS = "customer_id,product_id,stars,liked,device,split\n" + "".join(
    f"{7 + i % 4},{(7, 8, 20)[i % 3]},{1 + i % 5},{1 + i % 5}.0,{'ab'[i % 2]},{'train' if i % 12 < 10 else 'test'}\n"
    for i in range(48)
)


def test_a_labelled_table_of_two_ends_is_edges_that_hide_their_labels(tmp_path):
    tables = SHOP | {"orders": None, "churn": None, "ratings": RATINGS}
    store = prepared(tmp_path, tables, "data.target=ratings", "data.label=stars", "data.label_kind=number")
    assert (store.task, store.relation_names) == ("edge", ["ratings", "rev_ratings"])
    assert columns_of(store, "ratings") == ["device"]
    test = store.seeds["test"]
    assert [name_of(store, node) for node in test.nodes[0]] == ["customers/9", "products/8"]
    assert test.labels[:2].tolist() == [1, 2]
    assert test.features[:2].tolist() == [[1, 0], [0, 1]]


def test_held_out_links_and_their_reverses_are_not_in_the_graph(tmp_path):
    pairs = "".join(f"u{i % 9},m{i % 7}\n" for i in range(30))
    store = prepared(tmp_path, {"likes": f"user_id,movie_id\n{pairs}"}, "data.valid_share=0.2", "data.test_share=0.2")
    trained = sorted(tuple(name_of(store, node) for node in pair) for pair in store.splits["train"])
    assert 0 < len(trained) < 30
    assert edges_in(store, "likes") == trained == sorted(pair[::-1] for pair in edges_in(store, "rev_likes"))


def test_the_printed_schema_is_a_config_that_gives_the_same_store_and_can_be_edited(tmp_path):
    tables = changed("orders", "quantity", "no") | {"spend": SHOP["churn"], "a: b": "customer_id,on #1\n7,1\n7,2\n"}
    store, path = prepared(tmp_path, tables, "data.target=churn"), tmp_path / "pasted.yaml"
    text = "\n".join(schema_lines(store))
    path.write_text(text)
    assert distgnn.prepare(path).fingerprint == store.fingerprint
    path.write_text(text.replace("product_id: products", "product_id: none").replace("[age, born]", "[age]"))
    edited = distgnn.prepare(path)
    assert "orders.product_id" not in edited.relation_names
    assert columns_of(edited, "customers") == ["age"]


def test_a_mapping_of_frames_is_a_database(shop):
    frames = {name: pyarrow.csv.read_csv(pa.BufferReader(text.encode())) for name, text in SHOP.items()}
    store = distgnn.prepare(overrides={"data.tables": frames})
    assert edges_in(store, "orders.customer_id") == BOUGHT
    assert np.array_equal(store.features, shop.features)
    assert distgnn.prepare(overrides={"data": {"tables": frames}}).path == store.path


def test_parts_that_are_named_after_splits_are_those_splits(shop, tmp_path):
    header, *rows = (line.rpartition(",") for line in SHOP["churn"].splitlines())
    parts = {
        f"churn/{name}.csv": "".join(f"{line}\n" for line, _, split in (header, *rows) if split in ("split", name))
        for name in ("train", "valid", "test")
    }
    store = prepared(tmp_path, SHOP | {"churn": None} | parts)
    for name, seeds in shop.seeds.items():
        assert (store.seeds[name].nodes.tolist(), store.seeds[name].times.tolist()) == (
            seeds.nodes.tolist(),
            seeds.times.tolist(),
        )


def test_a_time_that_is_later_than_the_rows_history_is_named(tmp_path):
    store = prepared(tmp_path, SHOP | {"products": "product_id,created\n7,2025-01-01\n8,2025-01-01\n20,2023-01-01\n"})
    assert any("set data.schema.products.time=none" in note for note in store.notes)


def test_texts_get_fewer_columns_where_many_rows_would_be_padded(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MOST_VALUES", 1)
    rows = "".join(f"{i},{i},town{i % 100}\n" for i in range(7, 307))
    store = prepared(
        tmp_path,
        SHOP
        | {
            "products": f"product_id,price,town\n{rows}",
            "orders": SHOP["orders"] + "".join(f"{i},7,{i},1,2024-01-02,\n" for i in range(7, 307)),
        },
    )
    towns = store.features[store.rows_of(pa.array(range(7, 107)), 2), 1:]
    assert store.num_features <= columns.LEAST_ROOM
    assert len(np.unique(towns, axis=0)) == 100


def test_undated_nodes_are_split_and_asked_by_their_first_edges(tmp_path):
    ids = pa.array([uuid.UUID(int=number).bytes for number in range(10)], pa.uuid())
    days = np.datetime64("2024-01-01") + np.arange(10)
    tables = {"users": {"id": ids, "label": [0, 1] * 5}, "logins": {"user_id": ids[::-1], "date": days}}
    store = prepared(tmp_path, tables)
    valid = store.seeds["valid"]
    assert store.ids(valid.nodes[:, 0]).to_pylist() == [str(uuid.UUID(int=number)) for number in (2, 3)]
    assert {store.clock.shown(time) for time in valid.times} == {"2024-01-09"}
