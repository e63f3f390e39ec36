"""A table's copy on disk, which can be read again column by column."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from distgnn.data.tables.table import PLACE, Table


class TableSpool:
    """Batches of a table, uncompressed in a temporary file or, without a `path`, in memory.

    `empty` has their columns. Each column of each batch is an Arrow stream of its own, so reading one takes no
    longer in a wide table.
    """

    def __init__(self, table: Table, batches: Iterable[pa.Table], empty: pa.Table, path: Path | None = None) -> None:
        self.table, self.schema, self._path, self.count = table, empty.schema, path, 0
        self._offsets: dict[str, list[int]] = {name: [] for name in self.schema.names}
        with pa.BufferOutputStream() if path is None else pa.OSFile(str(path), "wb") as file:
            for batch in (part for rows in batches for part in rows.to_batches()):
                self.count += len(batch)
                for position, offsets in enumerate(self._offsets.values()):
                    offsets.append(file.tell())
                    column = batch.select([position])
                    with pa.ipc.new_stream(file, column.schema) as writer:
                        writer.write_batch(column)
            self._bytes = file.getvalue() if path is None else None

    def batches(self, names: Iterable[str]) -> Iterator[pa.RecordBatch]:
        names = list(dict.fromkeys(names))
        with pa.BufferReader(self._bytes) if self._path is None else pa.OSFile(str(self._path)) as file:
            for offsets in zip(*(self._offsets[name] for name in names), strict=True):
                columns = []
                for offset in offsets:
                    file.seek(offset)
                    columns.append(pa.ipc.open_stream(file).read_next_batch().column(0))
                yield pa.RecordBatch.from_arrays(columns, names)

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array([batch[name] for batch in self.batches([name])], self.schema.field(name).type)

    def where(self, row: int) -> str:
        for batch in self.batches([PLACE]):
            if row < len(batch):
                return self.table.where(batch[PLACE][row].as_py())
            row -= len(batch)
        return self.table.given
