"""Small databases, their inferred schemas, and stores prepared from them."""

from dataclasses import asdict

import numpy as np

from distgnn.config import Config, compose, parse_overrides
from distgnn.data.database.survey import Survey, infer_task
from distgnn.data.prepare import prepare_store
from distgnn.data.times import ALWAYS
from tests.data.tables import write

SHOP = {
    "customers": "customer_id,age,born\n7,31,1990-01-05\n8,45,1979-03-01\n9,28,1996-07-21\n10,52,1971-11-30\n",
    "products": "product_id,price\n7,2.5\n8,10.25\n20,4.75\n",
    "orders": """\
order_id,customer_id,product_id,quantity,ordered_at,shipped_at
1,7,7,8,2024-01-03,2024-01-05
2,8,7,7,2024-01-09,2024-02-20
3,7,8,9,2024-02-01,2024-02-02
4,9,20,8,2024-02-11,
5,8,8,7,2024-03-15,2024-03-18
""",
    "churn": """\
customer_id,date,label,split
7,2024-02-01,0,train
8,2024-02-01,1,train
7,2024-03-01,1,valid
9,2024-03-01,0,valid
10,2024-04-01,1,test
8,2024-04-01,0,test
""",
}


def config_of(folder, tables, *keys):
    """Text is saved as CSV, and a dict of columns as Parquet. None leaves a table out."""
    for name, table in tables.items():
        if table is not None:
            suffix = "" if "." in name else ".parquet" if isinstance(table, dict) else ".csv"
            write(folder / "db" / f"{name}{suffix}", table)
    config = compose(Config, parse_overrides([f"data.tables={folder / 'db'}", *keys])).data
    config.check()
    return config


def surveyed(folder, tables, *keys):
    """Each table's schema as a dict, and the survey."""
    config = config_of(folder, tables, *keys)
    survey = Survey(config, folder)
    return {name: asdict(schema) for name, schema in survey.schemas(survey.task()).items()}, survey


def prepared(folder, tables=SHOP, *keys, task=None):
    config = config_of(folder, tables, *keys)
    return prepare_store(config, task or infer_task(config), show_notes=False)


def name_of(store, node):
    return f"{store.node_types[store.types_of(np.array([node]))[0]].name}/{store.ids([node])[0]}"


def edges_in(store, relation):
    """Sorted: the two ends' names and, in a timed store, the time as text or None for always."""
    graph, number = store.graph, store.relation_names.index(relation)
    targets, found = np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr)), []
    for edge in np.flatnonzero(graph.relations == number):
        ends = name_of(store, graph.indices[edge]), name_of(store, targets[edge])
        if store.timed:
            ends += (None if graph.times[edge] == ALWAYS else store.clock.shown(graph.times[edge]),)
        found.append(ends)
    return sorted(found, key=str)


def columns_of(store, table):
    return [feature["column"] for feature in store.encoding["tables"][table]["features"]]
