"""A graph's kinds of node and of edge."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from distgnn.data.edge_streams import RELATION, Edges

NODES, EDGES, QUESTIONS = "nodes", "edges", "questions"


@dataclass
class TableSchema:
    """How a table of a database is read. A run saves it. Columns go by their plain names.

    Attributes:
        role: Whether its rows are NODES, EDGES from the first link to the second, or QUESTIONS about its one link.
        id: Without one, nodes go by their rows' numbers.
        time: Without one, a row has the latest time of those that it points to.
        links: By column, the table that it points to.
        features: As its encoder was fitted. Tables of edges have theirs side by side, in order of the tables' names.
        has_file: False for bare ids, which are those that the keys name.
        owner: Of a table without a time: the one whose rows date its own, by the columns `owner_key` that both have.
    """

    role: str = NODES
    id: str | None = None
    time: str | None = None
    links: dict[str, str] = field(default_factory=dict)
    features: list[dict[str, Any]] = field(default_factory=list)
    has_file: bool = True
    owner: str | None = None
    owner_key: list[str] = field(default_factory=list)


class Relation(NamedTuple):
    name: str
    src: int  # places in `Schema.types`
    dst: int


@dataclass
class Schema:
    """The defaults describe a plain graph.

    Attributes:
        type_of: Each node's place in `types`. None where there is one type.
        widths: How many of the features' columns are each type's own. None where there is one type.
        id_types: Arrow's name for each type's ids.
        relations: Those of the input, by the numbers under RELATION. The writer adds reverses unless `is_complete`.
        seed_types: Of a labelled node, or of the two ends of an example.
        is_one_way: Whether having two types is no reason for reverses.
        adds_reverses: Set by the writer.
        target: The only relation whose edges are examples. Default: all are.
    """

    types: list[str] = field(default_factory=lambda: ["node"])
    type_of: np.ndarray | None = None
    widths: list[int] | None = None
    id_types: list[str] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=lambda: [Relation("edge", 0, 0)])
    seed_types: tuple[int, ...] = (0, 0)
    target: int | None = None
    is_complete: bool = False
    is_one_way: bool = False
    adds_reverses: bool = False
    edge_width: int = 0

    @property
    def is_typed(self) -> bool:
        return len(self.types) > 1 or len(self.relations) > 1 or self.adds_reverses

    def of_target(self, edges: Edges) -> Edges:
        if self.target is None or RELATION not in edges.data:
            return edges
        return edges.where(edges.data[RELATION] == self.target)

    def reverses(self) -> list[Relation]:
        return [Relation(f"rev_{name}", dst, src) for name, src, dst in self.relations]

    def ranges(self, num_nodes: int) -> np.ndarray:
        """`[n, 3]`: the type, start and stop of each run of nodes."""
        if self.type_of is None:
            return np.array([[0, 0, num_nodes]])
        starts = np.flatnonzero(np.diff(self.type_of, prepend=-1))
        return np.column_stack([self.type_of[starts], starts, np.append(starts[1:], num_nodes)]).astype(np.int64)

    def name_relations(self, given: list[Relation], like: dict[str, Any] | None) -> np.ndarray:
        """Take these relations, or else those of the run whose encoding is `like`. Return each one's number, or -1."""
        self.relations = given
        if like is not None and "schema" in like:
            saved = like["schema"]
            self.relations = [Relation(*relation) for relation in saved["relations"][: saved["num_given_relations"]]]
        numbers = {relation: number for number, relation in enumerate(self.relations)}
        return np.array([numbers.get(relation, -1) for relation in given], np.int32)
