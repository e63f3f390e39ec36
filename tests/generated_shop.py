"""A small generated shop's database, with a target of each kind."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests import timed_support

START, DAYS = np.datetime64("2023-01-01"), 600
QUICK = timed_support.QUICK | {"train.batch_size": 256}


def day(number):
    return START + np.asarray(number)


def shop(seed=0, customers=60, orders=900, days=DAYS):
    """Columns by table. Each customer orders at a rate of their own, which only the orders show."""
    rng = np.random.default_rng(seed)
    names, signed_up = np.array([f"c{i:03}" for i in range(customers)]), rng.integers(days // 2, size=customers)
    rates = rng.lognormal(0, 1.3, customers)
    buyers = rng.choice(customers, orders, p=rates / rates.sum())
    ordered = rng.integers(signed_up[buyers], days)
    buyers, ordered = buyers[np.argsort(ordered)], np.sort(ordered)
    products = 100 + rng.integers(12, size=orders)
    asked = [(i, t) for t in range(60, days - 30, 45) for i in range(customers) if signed_up[i] < t]
    who, when = np.array(asked).T
    churned = [not ((buyers == i) & (ordered >= t) & (ordered < t + 30)).any() for i, t in asked]
    return {
        "customers": {
            "customerId": names,
            "signed_up": day(signed_up),
            "plan": rng.choice(["basic", "plus"], customers),
            "age": rng.integers(18, 80, customers),
        },
        "products": {"productId": 100 + np.arange(12), "price": rng.lognormal(3, 1, 12).round(2)},
        "orders": {
            "orderId": 5000 + np.arange(orders),
            "customerId": names[buyers],
            "productId": products,
            "date": day(ordered),
            "amount": rng.lognormal(3, 1, orders).round(2),
        },
        "churn": {"customerId": names[who], "date": day(when), "label": np.array(churned, int)},
    }


def with_target(tables, target, seed=0):
    """`churn` asks about customers and `offers` about pairs. `orders` are nodes, and `ratings` edges."""
    rng, orders, churn = np.random.default_rng(seed), tables["orders"], tables["churn"]
    labels, some = rng.integers(2, size=len(orders["date"])), slice(None, None, 3)
    others = {name: table for name, table in tables.items() if name != "churn"}
    if target == "orders":  # the refund gives the label away
        return others | {"orders": orders | {"refund": labels * orders["amount"], "label": labels}}
    if target == "ratings":
        ends = {name: orders[name][some] for name in ("customerId", "productId", "date")}
        return others | {"ratings": ends | {"words": rng.normal(size=len(labels))[some], "label": labels[some]}}
    if target == "offers":
        products = rng.choice(tables["products"]["productId"], len(churn["date"]))
        return others | {"offers": {"customerId": churn["customerId"], "productId": products} | churn}
    return tables


def split_of(dates):
    return np.select([dates < day(360), dates < day(480)], ["train", "valid"], "test")


def rows(table, chosen):
    return {name: column[chosen] for name, column in table.items()}


def write(folder, tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        pyarrow.csv.write_csv(pa.table(columns), folder / f"{name}.csv")
    return folder


def keys_for(folder, tables, target):
    """Writes the tables below `folder`."""
    tables = write(folder / "shop", tables)
    return QUICK | {"data.tables": str(tables), "data.target": target, "data.cache": str(folder / "cache")}
