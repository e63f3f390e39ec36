"""Writes a database's questions, and lets a target row that is a node see what its own keys point to."""

from collections.abc import Iterator

import numpy as np

from distgnn.data.contents import Contents, Questions
from distgnn.data.edge_examples import GROUPS
from distgnn.data.edge_streams import RELATION, TIME, Edges
from distgnn.graph.arrays import id_dtype
from distgnn.graph.clock import END_OF_TIME
from distgnn.graph.folder import FolderWriter
from distgnn.graph.node_ids import to_arrays


def write_questions(store: FolderWriter, contents: Contents, questions: Questions, end_time: int) -> None:
    """`end_time` is the first tick at which all edges are known."""
    store.meta["num_questions"] = len(questions.nodes)
    nodes = questions.nodes[:, 0] if questions.nodes.shape[1] == 1 else questions.nodes
    for period, name in enumerate(GROUPS):
        rows = np.flatnonzero(questions.periods == period)
        store.add(f"split/{name}", nodes[rows].astype(id_dtype(contents.num_nodes)))
        store.add(f"split_ids/{name}", rows.astype(id_dtype(len(nodes))))
        if questions.asked_at is not None:
            times = questions.asked_at[rows]
            store.add(f"split_times/{name}", np.where(times == END_OF_TIME, end_time, times))
        if questions.features is not None:
            store.add(f"split_features/{name}", questions.features[rows])
    if questions.times is not None:
        store.add("question_times", questions.times)
    if (unasked := questions.unasked) is not None:
        store.add("unasked/rows", unasked.rows)
        store.add("unasked/times", unasked.times)
        store.add("unasked/is_test", unasked.is_test)
        for number, keys in enumerate(unasked.keys):
            for name, array in to_arrays(keys).items():
                store.add(f"unasked/{number}/{name}", array)


def own_keys(contents: Contents) -> list[int]:
    """The relations that lead to a target row from the rows that its foreign keys point to."""
    schema, questions = contents.schema, contents.questions
    if questions is None or not questions.in_graph or questions.nodes.shape[1] != 1:
        return []
    target = schema.seed_types[0]
    prefix = f"rev_{schema.types[target]}."
    return [i for i, each in enumerate(schema.relations) if each.dst == target and each.name.startswith(prefix)]


def with_own_keys_known(stream: Iterator[Edges], contents: Contents) -> Iterator[Edges]:
    """Those edges lie at the row's own time, where it could not see them, so they move to one tick before it is asked.

    No other seed gains by that, since every edge that leads to the row's columns stays at its time or later.
    """
    relations, timeline = own_keys(contents), contents.timeline
    for src, dst, data in stream:
        if not relations or timeline is None or len(src) == 0:
            yield Edges(src, dst, data)
            continue
        times, places = data[TIME].copy(), np.flatnonzero(np.isin(data[RELATION], relations))
        is_own = times[places] == timeline.first_times[dst[places]]  # or else the other row came later
        places = places[is_own & (timeline.first_times[src[places]] < timeline.horizon)]
        times[places] = np.minimum(times[places], timeline.horizon) - 1
        yield Edges(src, dst, {**data, TIME: times})
