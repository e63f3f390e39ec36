"""Generated accounts and transfers, in which a node's neighbours tell of its labels."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

ODD_IDS = ["007", "7", "=1+1", "a,b", "é"]


def accounts(count=600, seed=0):
    """Return the node table, with a column of each kind of label, and the edge table."""
    rng = np.random.default_rng(seed)
    ids, risk = np.array(ODD_IDS + [f"u{i}" for i in range(len(ODD_IDS), count)]), rng.normal(size=count)
    by_risk, places = np.argsort(risk), rng.integers(0, count, 6 * count)
    src, dst = by_risk[places], by_risk[(places + rng.integers(-40, 40, len(places))).clip(0, count - 1)]
    nodes = {
        "id": ids,
        "age": 40 + 10 * (risk + rng.normal(size=count)),
        "country": rng.choice(["de", "fr", "se"], count),
        "status": np.where(risk + rng.normal(0, 0.5, count) > 1.4, "fraud", "ok"),
        "tier": np.array(["low", "mid", "high"])[np.digitize(risk, [-0.5, 1])],
        "tags": ["|".join(["any", *["big"] * int(x > 0), *["odd"] * int(x > 1)][int(x < -1) :]) or "odd" for x in risk],
        "loss": 250_000 + 40_000 * risk,
    }
    return pa.table(nodes), pa.table({"src": ids[src], "dst": ids[dst], "amount": rng.random(len(src))})


def write(folder, nodes, edges):
    """Return the keys that name the files."""
    folder.mkdir(exist_ok=True)
    pyarrow.csv.write_csv(nodes, folder / "accounts.csv")
    pyarrow.parquet.write_table(edges, folder / "transfers.parquet")
    return {"data.nodes": str(folder / "accounts.csv"), "data.edges": str(folder / "transfers.parquet")}


def as_in_the_guide(folder, seed, labelled):
    """Write the two tables, and return which accounts are fraud."""
    nodes, edges = accounts(seed=seed)
    status = nodes["status"].to_numpy()
    columns = {"account": nodes["id"], "age": nodes["age"], "country": nodes["country"]}
    columns |= {"status": pa.array(status, mask=np.arange(len(status)) >= labelled)} if labelled else {}
    write(folder, pa.table(columns), edges.rename_columns(["sender", "receiver", "amount"]))
    return status == "fraud"


def settings(folder, label, **others):
    small = {"model.hidden": 16, "model.dropout": 0.1, "sampler.fanouts": [5, 5], "train.batch_size": 120}
    small |= {"train.epochs": 5, "optim.lr": 0.03, "cluster.mode": "local", "train.device": "cpu"}
    data = write(folder / "data", *accounts()) | {"data.label": label, "data.features": "age,country"}
    return small | data | {"run.dir": str(folder / "run")} | {key.replace("__", "."): x for key, x in others.items()}
