"""Small tables, and stores prepared from them."""

import io
import zipfile

import pyarrow as pa
import pyarrow.parquet

from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_store
from distgnn.data.tables.table import Table
from tests.data.stores import edges_of

NODES = """\
id,age,score,city,vip,label,split
u9,31,1250.5,Zürich,true,fraud,train
007,45,0.25,Oslo,false,ok,train
7,,-3.5,Oslo,false,ok,train
ann,28,12.125,Zürich,true,ok,valid
bo,52,7,Lima,false,fraud,test
cy,39,0.5,Oslo,,,test
"""
EDGES = """\
src,dst,amount
u9,007,10.5
007,7,2
u9,7,4.25
u9,007,1
ann,u9,
bo,ann,1300.75
"""


def write(path, table):
    """Text and bytes as they are, and a dict of columns as Parquet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(table, dict):
        pyarrow.parquet.write_table(pa.table(table), path)
    else:
        path.write_bytes(table.encode() if isinstance(table, str) else table)
    return str(path)


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", text)
    return buffer.getvalue()


def read_rows(given, **keys):
    """The names, the rows, and the counts of the lines that are no rows."""
    table = Table(given, DataConfig(**keys), ["src", "dst", "weight"])
    batches = table.batches(table.names)
    rows = [[row[name] for name in table.names] for batch in batches for row in batch.to_pylist()]
    return table.names, rows, table.skipped


def config_of(folder, nodes=NODES, edges=EDGES, **keys):
    files = {name: write(folder / name, table) for name, table in (("nodes", nodes), ("edges", edges)) if table}
    return DataConfig(**files | keys)


def prepared(folder, nodes=NODES, edges=EDGES, task="node", **keys):
    config = config_of(folder, nodes, edges, **keys)
    config.check()
    return prepare_store(config, task, need_labels=nodes is not None)


def all_ids(store):
    return store.ids(range(store.num_rows)).to_pylist()


def named_edges(store):
    ids = all_ids(store)
    return sorted((ids[src], ids[dst]) for src, dst in store.rows_of_nodes(edges_of(store)))
