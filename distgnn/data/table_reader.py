"""The one reader of users' tables, be they a database or a node table and an edge table."""

from pathlib import Path

from distgnn.data.contents import Contents, Request
from distgnn.data.database.layout import Database
from distgnn.data.encoder.edge_columns import encode_edges
from distgnn.data.encoder.tables import node_features, settle_encoder
from distgnn.data.tables.two_tables import TwoTables
from distgnn.errors import ConfigError


def read_tables(request: Request, scratch: Path) -> Contents:
    config = request.config
    if request.like is not None and (config.tables is not None) != ("tables" in request.like):
        raise ConfigError("Of this data and the run's, only one is data.tables. Give the graph as in training.")
    contents = Contents(str(config.tables or config.edges), 0, 0, (), undirected=False)
    layout = (TwoTables if config.tables is None else Database)(contents, request, scratch)
    layout.link()
    layout.split()

    tables = layout.tables_to_encode()
    fitted = {name: settle_encoder(table, contents.notes) for name, table in tables.items()}
    contents.features, widths = node_features([(t, fitted[name]) for name, t in tables.items() if not t.is_edges])
    encoded = {
        name: encode_edges(fitted[name], table.values, table.scratch)
        for name, table in tables.items()
        if table.is_edges and table.values is not None and fitted[name]
    }
    contents.schema.edge_width = sum(rows.shape[1] for rows in encoded.values())
    layout.record(fitted, widths)
    contents.edges = layout.edges(encoded)

    contents.meta["spellings"] = {plain: name for table in layout.tables for plain, name in table.spellings.items()}
    if any(table.values is not None and table.values.has_decimal_commas for table in tables.values()):
        contents.meta["decimal_commas"] = True
    for table in layout.tables:
        contents.notes += [f"{table.given}: left out {count:,} {reason}" for reason, count in table.skipped.items()]
    return contents
