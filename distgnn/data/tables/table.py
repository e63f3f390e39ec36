"""A table in one or many files of any format."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.config import DataConfig
from distgnn.data.tables.binary_files import ArrayFile, ParquetFile
from distgnn.data.tables.files import find_files, first_bytes, partition_values, read_ahead
from distgnn.data.tables.names import KNOWN, SPLIT_WORDS
from distgnn.data.tables.text_file import TextFile
from distgnn.errors import ConfigError, DataError, suggest
from distgnn.graph.column_names import plain_name

PLACE = "<Place>"  # a column of file number << 40 | line. No plain name has capitals.
HEAD_ROWS, SAMPLE_BYTES = 5000, 8 << 20
File = TextFile | ParquetFile | ArrayFile


class Table:
    """Columns go by their `plain_name`. Without a header, they are `defaults`, then column4 and so on.

    Attributes:
        header: A text table's names as written, or None.
        matrix_size: The rows and entries that a Matrix Market file declares, or None.
        skipped: By reason, the lines that the latest pass of `batches` did not yield.
    """

    def __init__(
        self,
        given: str,
        config: DataConfig,
        defaults: list[str],
        header: bool | None = None,
        expected: Collection[str] = (),
        splits_by_file: bool = False,
    ) -> None:
        """`splits_by_file` gives parts such as train.csv and test.csv a column `split`, unless they have one."""
        named = [config.src, config.dst, config.id, config.split, config.time, config.relation, *config.listed("label")]
        wanted = KNOWN | {plain_name(name) for name in (*named, *expected) if name}
        self.given, self.decimal, self._defaults = given, config.decimal, defaults
        self.skipped: Counter[str] = Counter()
        files: list[File] = []
        for path in find_files(given):
            start = first_bytes(path)
            if start.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
                files.append(ParquetFile(path))
            elif start.startswith(b"\x93NUMPY"):
                files.append(ArrayFile(path))
            else:
                files.append(TextFile(path, config, wanted, header, several_columns=len(defaults) > 1))
        self._files = [file for file in files if file.types]
        if not self._files:
            raise DataError(f"{given} is empty. Export it again.")
        self.first = first = self._files[0]
        for file in files:  # a part without rows still has a header, unless its writer marked it as finished
            if not file.types and first.header is not None and not (file.path.parent / "_SUCCESS").exists():
                raise DataError(f"{file.path} is empty, and lacks even the header. Export it again, or remove it.")
        stems = [_stem(file) for file in self._files]
        self._splits_by_file = splits_by_file and len(stems) > 1 and set(stems) <= set(SPLIT_WORDS)
        self.is_text, self.names = isinstance(first, TextFile), self._names_in(first)
        self.schema = self._common_schema()
        self.header, self.separator, self.matrix_size, self.symmetric = None, None, None, False
        if isinstance(first, TextFile):
            self.header, self.separator = first.header, first.dialect.separator
            self.matrix_size, self.symmetric = first.size, first.symmetric

    def column(self, name: str, key: str) -> str:
        """The column that the user's `name` under `key` means."""
        for spelled in (name, f"{name}]", f"[{name}]"):  # a list in a config loses its brackets
            if self.schema.get_field_index(plain_name(spelled)) >= 0:
                return plain_name(spelled)
        shown = ", ".join(self.names[:30]) + (", ..." if len(self.names) > 30 else "")
        raise ConfigError(
            f"{key} needs the column {name!r}, but {self.given} has: {shown}.{suggest(plain_name(name), self.names)}"
        )

    def leave_out(self, columns: list[str]) -> None:
        """Before any row is read."""
        self.names = [name for name in self.names if name not in columns]
        self.schema = pa.schema(map(self.schema.field, self.names))

    def spelled(self, column: str) -> str:
        """A column's name as its file has it."""
        return self.spellings.get(column, column)

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Of the columns whose plain names are not their files'."""
        return {plain_name(name): name.strip() for name in self.first.header or () if plain_name(name) != name.strip()}

    def is_among(self, column: str, names: Iterable[str | None]) -> bool:
        """Whether one of the user's `names` means this column."""
        return column.strip("[]") in {plain_name(name).strip("[]") for name in names if name}

    @cached_property
    def head(self) -> pa.Table:
        """The first rows, or fewer if they are large."""
        head = self.empty(self.names)
        for batch in self._batches(self.names, Counter()):
            head = pa.concat_tables([head, batch.slice(0, HEAD_ROWS - len(head))])
            if len(head) == HEAD_ROWS or head.nbytes > SAMPLE_BYTES:
                break
        return head

    def empty(self, names: list[str]) -> pa.Table:
        return pa.Table.from_batches([], pa.schema([*map(self.schema.field, names), (PLACE, pa.int64())]))

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        """These columns and PLACE, in batches of bounded size."""
        self.skipped = Counter()
        return read_ahead(self._batches(names, self.skipped))

    def where(self, place: int) -> str:
        file = self._files[place >> 40]
        return f"{file.path}, {file.unit} {place & (1 << 40) - 1}"

    def _batches(self, names: list[str], skipped: Counter[str]) -> Iterator[pa.Table]:
        schema = self.empty(names).schema
        for number, file in enumerate(self._files):
            positions = {name: i for i, name in enumerate(self._own_names(file))}
            inside = [name for name in names if name in positions]
            constants = {name: value for name, value in self._constants(file).items() if name not in positions}
            for cells, places in file.batches([positions[name] for name in inside], skipped):
                columns = dict(zip(inside, cells, strict=True)) | {PLACE: places + (number << 40)}
                columns |= {name: pa.repeat(value, len(places)) for name, value in constants.items()}
                try:
                    yield pa.table(columns, schema)
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                    raise DataError(f"{file.path} does not fit the other files' types: {error}") from None

    def _constants(self, file: File) -> dict[str, str | None]:
        constants = {plain_name(name): value for name, value in partition_values(file.path, self.given).items()}
        return constants | {"split": _stem(file)} if self._splits_by_file else constants

    def _names_in(self, file: File) -> list[str]:
        return list(dict.fromkeys([*self._own_names(file), *self._constants(file)]))

    def _own_names(self, file: File) -> list[str]:
        if file.header is None:
            numbered = [f"column{i + 1}" for i in range(len(self._defaults), len(file.types))]
            return [*self._defaults, *numbered][: len(file.types)]
        names = [plain_name(name) or f"unnamed_{i + 1}" for i, name in enumerate(file.header)]
        for name, count in Counter(names).items():
            if count > 1:
                raise DataError(f"{file.path} has two columns called {name!r}, letter case aside. Rename one.")
        return names

    def _common_schema(self) -> pa.Schema:
        schemas = []
        for file in self._files:
            names = self._names_in(file)
            if set(names) != set(self.names) or _format_of(file) != _format_of(self.first):
                raise DataError(
                    f"{file.path} has other columns or another format than {self.first.path}: "
                    f"{', '.join(names[:30])}. Name the files of one table, with a pattern such as parts/*.csv."
                )
            schemas.append(pa.schema(zip_longest(names, file.types, fillvalue=pa.string())))
        try:
            return pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(f"The files of {self.given} have different types: {error}") from None


def _stem(file: File) -> str:
    return file.path.name.partition(".")[0].lower()


def _format_of(file: File) -> object:
    """Without a header, only the same separator shows that parts belong together."""
    return file.dialect.separator if isinstance(file, TextFile) and file.header is None else type(file)


def id_column(table: Table, batch: pa.Table | pa.RecordBatch, name: str, what: str = "id") -> pa.Array:
    """A column of ids as large strings. None may be missing."""
    ids = batch[name].combine_chunks() if isinstance(batch, pa.Table) else batch[name]
    if pa.types.is_string(ids.type):
        missing = pc.equal(pc.binary_length(ids), 0).fill_null(True)
    else:
        missing = ids.is_null(nan_is_null=True)
    if pc.any(missing).as_py():
        place = batch[PLACE][pc.index(missing, True).as_py()].as_py()
        raise DataError(f"{table.where(place)}: {name} is empty. Fill in the {what}, or remove the row.")
    if pa.types.is_string(ids.type) or pa.types.is_integer(ids.type):
        return ids.cast(pa.large_string())
    exact = 2**24 if ids.type == pa.float32() else 2**53
    if pa.types.is_decimal(ids.type) or (pa.types.is_floating(ids.type) and np.all(np.abs(ids) < exact)):
        with suppress(pa.ArrowInvalid):
            return ids.cast(pa.int64()).cast(pa.large_string())
    raise DataError(f"{table.given}: {name} has {ids.type} values that are not exact ids. Save it as integers or text.")
