"""Puts each type's nodes together, and gives those of a run the numbers that they had, which an own model may use."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from distgnn.data.contents import Contents, Links, Request
from distgnn.data.edge_streams import Edges, EdgeSpool
from distgnn.graph.arrays import id_dtype, row_slices, with_slices
from distgnn.graph.clock import END_OF_TIME
from distgnn.graph.node_ids import find, joined


def renumber(contents: Contents, request: Request, scratch: Path) -> np.ndarray:
    """Put the run's ids first, and return each input row's new row. An id that is gone stays as a blank node."""
    ids, schema = contents.all_ids(), contents.schema
    run_ids, run_types = ids[:0], np.zeros(0, np.int32)
    if request.ids is not None:
        run_ids, run_types = request.ids, np.zeros(len(request.ids), np.int32)
    if request.ids is not None and schema.type_of is not None:
        saved = (request.like or {})["schema"]
        for number, start, stop in saved["ranges"]:
            run_types[start:stop] = number
        both = zip(schema.id_types, saved["id_types"], strict=True)
        schema.id_types = [now if now == then else "large_string" for now, then in both]

    rows, added, count = np.empty(len(ids), np.int64), [], len(run_ids)
    for number in range(len(schema.types)):
        nodes, known = contents.nodes_of_type(number), np.flatnonzero(run_types == number)
        rows[nodes] = np.append(known, -1)[find(ids.take(nodes), run_ids.take(known))]
        new = nodes[rows[nodes] < 0]
        rows[new] = np.arange(count, count + len(new))
        added.append(new)
        count += len(new)
    rows, new = rows.astype(id_dtype(count)), np.concatenate(added)
    if not np.array_equal(rows, np.arange(count)):
        if schema.type_of is not None:
            schema.type_of = np.concatenate([run_types, schema.type_of[new]])
        contents.num_nodes, contents.ids = count, joined([run_ids, ids.take(new)])
        _move(contents, rows, scratch)
    return rows


def _move(contents: Contents, rows: np.ndarray, scratch: Path) -> None:
    count, read_features, timeline = contents.num_nodes, contents.features, contents.timeline

    def features() -> Iterator[np.ndarray]:
        assert read_features is not None
        width = next(read_features()).shape[1]
        table = np.memmap(scratch / "renumbered-features", np.float32, "w+", shape=(count, width))
        for part, some in with_slices(read_features()):
            table[rows[part]] = some
        return (np.array(table[part]) for part in row_slices(count, width))

    def placed(times: np.ndarray) -> np.ndarray:
        moved = np.full(count, END_OF_TIME)
        moved[rows] = times
        return moved

    edges = (Edges(rows[src], rows[dst], data) for src, dst, data in contents.edges)
    contents.edges = EdgeSpool(scratch / "renumbered-edges", edges)
    if read_features is not None:
        contents.features = features
    if contents.labels is not None and contents.splits is not None:
        contents.labels = contents.labels.placed(rows, count)
        contents.splits = {name: rows[nodes] for name, nodes in contents.splits.items()}
        contents.unlabelled_test = None if contents.unlabelled_test is None else rows[contents.unlabelled_test]
    if contents.target_links is not None:
        contents.target_links = np.append(rows, -1)[contents.target_links]
    if contents.links is not None:
        contents.links = Links(*({name: rows[part[name]] for name in part} for part in contents.links))
    if timeline is not None:
        timeline.first_times = placed(timeline.first_times)
    if contents.questions is not None:
        contents.questions.nodes = rows[contents.questions.nodes]
    elif timeline is not None:
        timeline.node_times = placed(timeline.node_times)
