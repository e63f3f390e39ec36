"""What the reader must be told of some tables, since it follows from how their schema is inferred."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import numpy as np

from distgnn.data.contents import Contents, Request
from distgnn.data.edge_streams import Edges
from distgnn.data.encoder.fitting import Feature
from distgnn.data.encoder.tables import TableToEncode
from distgnn.data.tables.table import Table


class Layout(ABC):
    """How some tables make a graph. The reader calls the methods in this order. `tables` are those that are read."""

    def __init__(self, contents: Contents, request: Request) -> None:
        self.contents, self.request, self.config, self.notes = contents, request, request.config, contents.notes
        self.tables: list[Table] = []

    @abstractmethod
    def link(self) -> None:
        """Number the nodes and look the keys up. Set the contents' counts, ids and schema."""

    @abstractmethod
    def split(self) -> None:
        """Decide which of the target's rows are examples of which split, and when each is asked."""

    @abstractmethod
    def tables_to_encode(self) -> dict[str, TableToEncode]:
        """Those of nodes in the order of their nodes, and those of edges."""

    @abstractmethod
    def record(self, fitted: Mapping[str, list[Feature]], widths: list[int]) -> None:
        """Put in the encoding all that reading later tables alike takes. `widths` are those of the tables of nodes."""

    @abstractmethod
    def edges(self, encoded: Mapping[str, np.ndarray]) -> Iterable[Edges]:
        """`encoded` has the features of the tables of edges that have any."""
