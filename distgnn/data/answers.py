"""Under `data.label_delay`, each label joins the graph once it is known, as a node that sends to what it is about."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgnn.data.contents import Answers, Contents, Questions
from distgnn.data.edge_streams import EDGE_ID, NEVER, RELATION, TIME, Edges, EdgeSpool
from distgnn.data.padding import blank_rows, padded
from distgnn.data.question_writer import own_keys
from distgnn.data.schema import Relation
from distgnn.data.times import ALWAYS, MOST_TICKS
from distgnn.graph.arrays import row_slices
from distgnn.graph.node_ids import joined
from distgnn.graph.store import SPLITS

ANSWERS = "(answers)"  # the type of these nodes, under a name that no table has


def add_answers(contents: Contents, questions: Questions, answers: Answers, scratch: Path) -> None:
    """They are numbered after all other nodes, and their ids are their rows in the target."""
    timeline = contents.timeline
    assert timeline is not None
    rows, first = np.flatnonzero(answers.is_known), contents.num_nodes
    times = _known_from(questions, answers.delay)[rows]
    spool, schema = contents.spooled_edges(scratch), contents.schema
    # A message of each kind of row has the same columns, so those of an answer's edge are all 0.
    template = {name: values[:0] for name, values in next(iter(spool)).data.items()}
    for name, node_type, places, dst in list(_subjects(contents, questions, rows, spool)):
        schema.relations = [*schema.relations, Relation(f"{ANSWERS}.{name}", len(schema.types), node_type)]
        data = {key: np.zeros((len(dst), *values.shape[1:]), values.dtype) for key, values in template.items()}
        data[TIME][:], data[RELATION][:] = times[places], len(schema.relations) - 1
        if EDGE_ID in data:
            data[EDGE_ID][:] = contents.num_edges + np.arange(len(dst))
        spool.add(Edges(first + places, dst, data))
        contents.num_edges += len(dst)

    _add_nodes(contents, rows, answers.features)
    timeline.first_times = np.append(timeline.first_times, times)
    if timeline.first_edges is not None:
        timeline.first_edges = np.append(timeline.first_edges, times)
    contents.notes.append(f"{len(rows):,} labels are inputs of later examples, as the node type {ANSWERS}")


def _known_from(questions: Questions, delay: int) -> np.ndarray:
    """A held-out label comes only after all examples of the splits before it, even if the split ignores time."""
    assert questions.times is not None
    assert questions.periods is not None
    lasts = [questions.times[questions.periods == period].max(initial=ALWAYS) for period in range(len(SPLITS) - 1)]
    earliest = np.maximum.accumulate([ALWAYS, *lasts])[np.where(questions.periods == NEVER, 0, questions.periods)]
    return np.maximum(np.minimum(questions.times, MOST_TICKS - delay) + delay, earliest)


def _subjects(
    contents: Contents, questions: Questions, rows: np.ndarray, spool: EdgeSpool
) -> Iterator[tuple[str, int, np.ndarray, np.ndarray]]:
    """For each relation: its name, its dst's type, and its edges as places in `rows` and nodes.

    The label of an order also goes straight to its customer, where a later order finds it within two hops.
    """
    schema, nodes = contents.schema, questions.nodes[rows]
    for end, column in enumerate(nodes.T):
        yield f"key{end + 1}", schema.seed_types[end], np.arange(len(rows)), column
    place_of = np.full(contents.num_nodes, -1)
    place_of[nodes[:, 0]] = np.arange(len(rows))
    for number in own_keys(contents):
        parts = [edges.where((edges.data[RELATION] == number) & (place_of[edges.dst] >= 0)) for edges in spool]
        parents, children = np.concatenate([each.src for each in parts]), np.concatenate([each.dst for each in parts])
        relation = schema.relations[number]
        yield relation.name.rpartition(".")[2], relation.src, place_of[children], parents


def _add_nodes(contents: Contents, rows: np.ndarray, features: np.ndarray) -> None:
    schema, count, others = contents.schema, contents.num_nodes, contents.features
    own_widths = schema.widths or [next(others()).shape[1] if others else 0]
    width = max(*own_widths, features.shape[1])

    def all_features() -> Iterator[np.ndarray]:
        yield from padded(others() if others else blank_rows(count), width)
        yield from padded((features[rows[part]] for part in row_slices(len(rows), width)), width)

    type_of = np.zeros(count, np.int32) if schema.type_of is None else schema.type_of
    schema.type_of = np.append(type_of, np.full(len(rows), len(schema.types), type_of.dtype))
    schema.types, schema.id_types = [*schema.types, ANSWERS], [*schema.id_types, "int64"]
    schema.widths = [*own_widths, features.shape[1]]
    contents.ids = joined([contents.all_ids(), pa.array(rows)])
    contents.features = all_features
    contents.num_nodes += len(rows)
