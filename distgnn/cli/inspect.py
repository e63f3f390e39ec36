"""The `inspect` command."""


def inspect(settings: list[str]) -> None:
    """Describe a config's data: counts, degrees, class balance, the memory it needs, and what looks wrong.

    distgnn inspect config=demo
    distgnn inspect data.tables=shop data.target=churn
    distgnn inspect data.nodes=accounts.csv data.edges=transfers.parquet data.label=is_fraud
    distgnn inspect config=products_sage cluster.partitions=4

    It takes the keys of train. With cluster.partitions above 1, it also shows the cut and the balance.
    """
    from distgnn.api import inspection
    from distgnn.config import parse_overrides

    overrides = parse_overrides(settings)
    for line in inspection.inspect(overrides.pop("config", None), overrides):
        print(line, flush=True)
