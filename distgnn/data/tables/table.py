"""A table in one or many files of any format."""

from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import zip_longest
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.config import DataConfig
from distgnn.data.tables.binary_files import ArrayFile, ParquetFile
from distgnn.data.tables.files import find_files, first_bytes
from distgnn.data.tables.names import KNOWN
from distgnn.data.tables.text_file import TextFile
from distgnn.errors import ConfigError, DataError, suggest
from distgnn.graph.column_names import plain_name

PLACE = "<Place>"  # a column of file number << 40 | line. No plain name has capitals.
HEAD_ROWS = 5000
File = TextFile | ParquetFile | ArrayFile


class Table:
    """Columns go by their `plain_name`. Without a header, they are `defaults`, then column4 and so on."""

    def __init__(
        self,
        given: str,
        config: DataConfig,
        defaults: list[str],
        header: bool | None = None,
        expected: Collection[str] = (),
    ) -> None:
        named = [config.src, config.dst, config.id, config.split, config.time, *config.listed("label"), *expected]
        wanted = KNOWN | {plain_name(name) for name in named if name}
        self.given, self.decimal, self._defaults = given, config.decimal, defaults
        self.skipped: Counter[str] = Counter()
        self._files: list[File] = []
        for path in find_files(given):
            start = first_bytes(path)
            if start.startswith(b"PAR1") or (start and path.suffix.lower() == ".parquet"):
                self._files.append(ParquetFile(path))
            elif start.startswith(b"\x93NUMPY"):
                self._files.append(ArrayFile(path))
            elif (file := TextFile(path, config.text_encoding, wanted, header, len(defaults) > 1)).width:
                self._files.append(file)
        if not self._files:
            raise DataError(f"{given} is empty. Export it again.")
        self.first = self._files[0]
        self.is_text, self.names = isinstance(self.first, TextFile), self._names_in(self.first)
        self.schema = self._common_schema()
        self.header = self.first.header if self.is_text else None
        self.matrix_size, self.symmetric = getattr(self.first, "size", None), getattr(self.first, "symmetric", False)

    def column(self, name: str, key: str) -> str:
        """The column that the user's `name` under `key` means."""
        for spelled in (name, f"{name}]", f"[{name}]"):  # a list in a config loses its brackets
            if plain_name(spelled) in self.names:
                return plain_name(spelled)
        shown = ", ".join(self.names[:30]) + ", ..." * (len(self.names) > 30)
        raise ConfigError(
            f"{key} needs the column {name!r}, but {self.given} has: {shown}.{suggest(plain_name(name), self.names)}"
        )

    @cached_property
    def head(self) -> pa.Table:
        for batch in self._batches(self.names):
            if len(batch):
                return batch.slice(0, HEAD_ROWS)
        return self.empty(self.names)

    def empty(self, names: list[str]) -> pa.Table:
        return pa.schema([*map(self.schema.field, names), (PLACE, pa.int64())]).empty_table()

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        """These columns and PLACE, read one batch ahead of the caller."""
        stream = self._batches(names)
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(next, stream, None)
            while (batch := ahead.result()) is not None:
                ahead = pool.submit(next, stream, None)
                yield batch

    def where(self, place: int) -> str:
        file = self._files[place >> 40]
        return f"{file.path}, {file.unit} {place & (1 << 40) - 1}"

    def _batches(self, names: list[str]) -> Iterator[pa.Table]:
        schema = self.empty(names).schema
        for number, file in enumerate(self._files):
            own = {name: i for i, name in enumerate(self._names_in(file))}
            constants = self._constants(file)
            inside = [name for name in names if name not in constants]
            for cells, places in file.batches([own[name] for name in inside]):
                columns = dict(zip(inside, cells, strict=True)) | {PLACE: places + (number << 40)}
                columns |= {name: pa.repeat(constants[name], len(places)) for name in names if name in constants}
                try:
                    yield pa.table(columns).select(schema.names).cast(schema)
                except pa.ArrowException as error:
                    raise DataError(f"{file.path} does not fit the other files' types: {error}") from None

    def _constants(self, file: File) -> dict[str, str]:
        """Columns that are in folders' names, as in day=2024-01-31/part-0.parquet, unless the file has them too."""
        folders = file.path.relative_to(self.given).parts[:-1] if file.path.is_relative_to(self.given) else ()
        pairs = {
            plain_name(key): unquote(value) for key, equals, value in (f.partition("=") for f in folders) if equals
        }
        own = self._own_names(file) if pairs else ()
        return {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs.items() if key not in own}

    def _names_in(self, file: File) -> list[str]:
        return [*self._own_names(file), *self._constants(file)]

    def _own_names(self, file: File) -> list[str]:
        if file.header is None:
            return [*self._defaults, *(f"column{i + 1}" for i in range(len(self._defaults), file.width))][: file.width]
        spelled = (file.header + [""] * file.width)[: file.width]
        names = [plain_name(name) or f"unnamed_{i + 1}" for i, name in enumerate(spelled)]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise DataError(f"{file.path} has two columns called {twice!r}, letter case aside. Rename one.")
        return names

    def _common_schema(self) -> pa.Schema:
        schemas = []
        for file in self._files:
            names = self._names_in(file)
            if sorted(names) != sorted(self.names) or type(file) is not type(self.first):
                raise DataError(
                    f"{file.path} has other columns or another format than {self.first.path}: "
                    f"{', '.join(names[:30])}. Name the files of one table, with a pattern such as parts/*.csv."
                )
            types = [] if isinstance(file, TextFile) else file.types
            schemas.append(pa.schema(zip_longest(names, types, fillvalue=pa.string())))
        try:
            return pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(f"The files of {self.given} have different types: {error}") from None


def id_column(table: Table, batch: pa.Table | pa.RecordBatch, name: str) -> pa.Array:
    """A column of ids as large strings. None may be missing."""
    ids = batch[name].combine_chunks() if isinstance(batch, pa.Table) else batch[name]
    if pa.types.is_string(ids.type):
        missing = pc.equal(pc.binary_length(ids), 0).fill_null(True)
    else:
        missing = ids.is_null(nan_is_null=True)
    if pc.any(missing).as_py():
        place = batch[PLACE][pc.index(missing, True).as_py()].as_py()
        raise DataError(f"{table.where(place)}: {name} is empty. Fill in the id, or remove the row.")
    if pa.types.is_string(ids.type) or pa.types.is_integer(ids.type):
        return ids.cast(pa.large_string())
    if pa.types.is_floating(ids.type) or pa.types.is_decimal(ids.type):
        exact = 2**24 if ids.type == pa.float32() else 2**53
        try:
            if not pa.types.is_floating(ids.type) or (pc.max(pc.abs(ids)).as_py() or 0) < exact:
                return ids.cast(pa.int64()).cast(pa.large_string())
        except pa.ArrowInvalid:
            pass
    raise DataError(f"{table.given}: {name} has {ids.type} values that are not exact ids. Save it as integers or text.")
