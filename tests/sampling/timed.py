"""Generated graphs with relations and times, every way to sample them, and a slow twin of the samplers."""

from dataclasses import dataclass, fields, replace

import numpy as np

from distgnn import Dataset, Graph, _native
from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_store
from distgnn.sampling import LaborSampler, NeighborSampler
from distgnn.sampling.request import step_key

TIMELESS, OLDEST = -(2**63), 2**63 - 1

MODES = {
    "uniform": {},
    "all": {"fanouts": [-1, -1], "window": 12},
    "latest": {"by_time": "latest"},
    "latest-prob": {"by_time": "latest", "prob": "prob", "mask": "mask", "window": 20},
    "window": {"window": 15},
    "replace": {"replace": True},
    "mask": {"mask": "mask", "window": 25},
    "prob": {"prob": "prob"},
    "prob-window": {"prob": "prob", "mask": "mask", "window": 25},
    "prob-replace": {"prob": "prob", "replace": True},
    "labor": {"kind": "labor", "kappa": 3},
    "labor-prob": {"kind": "labor", "prob": "prob", "window": 25},
    "labor-fixed": {"kind": "labor", "prob": "prob", "fixed_fanout": True},
    "labor-importance": {"kind": "labor", "mask": "mask", "importance_iterations": 2},
}


def sampler_for(graph, kind="neighbor", fanouts=(3, 2), **options):
    return {"neighbor": NeighborSampler, "labor": LaborSampler}[kind](graph, fanouts, **{"threads": 1} | options)


@dataclass(frozen=True)
class Edges:
    """Times tie often. There are repeats, self-loops and edges of weight 0."""

    src: np.ndarray
    dst: np.ndarray
    times: np.ndarray
    relations: np.ndarray
    prob: np.ndarray
    mask: np.ndarray

    @classmethod
    def random(cls, seed, nodes=40, count=1500, relations=3, times=(0, 40)):
        rng = np.random.default_rng(seed)
        return cls(
            src=rng.integers(nodes, size=count),
            dst=(nodes * rng.random(count) ** 2).astype(np.int64),
            times=rng.integers(*times, size=count),
            relations=rng.integers(relations, size=count),
            prob=(rng.integers(0, 6, count) ** 2 / 4).astype(np.float32),
            mask=rng.random(count) < 0.7,
        )

    def only(self, kept):
        return Edges(*(getattr(self, field.name)[kept] for field in fields(self)))

    def joined(self, other):
        return Edges(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    def with_another_future(self, time, seed, **shape):
        """The edges before `time` in their order, among others. Later ones are kept, changed, deleted or added."""
        rng, later = np.random.default_rng(seed), self.times >= time
        new = Edges.random(seed, count=int(later.sum()), times=(time, time + 30), **shape)
        changed = replace(self.only(later), src=new.src, prob=new.prob, mask=new.mask)
        future = self.only(later).joined(changed).joined(new)
        future = future.only(rng.permutation(len(future.src))[: len(future.src) // 2])
        past = self.only(~later)
        places = np.concatenate([np.sort(rng.random(len(past.src))), rng.random(len(future.src))])
        return past.joined(future).only(np.argsort(places))

    def graph(self, nodes=40, timed=True, typed=True):
        return Graph.from_edges(
            self.src,
            self.dst,
            nodes,
            {"prob": self.prob, "mask": self.mask},
            times=self.times if timed else None,
            relations=self.relations if typed else None,
        )

    def seen(self, node, time, prob=None, mask=None, window=None, **_):
        """The ids of the edges that a node may pick at a time (or with None, at any), by relation and time."""
        eligible = self.dst == node
        if time is not None:
            eligible &= self.times < time
        if window is not None:
            eligible &= (self.times >= max(int(time) - window, TIMELESS)) | (self.times == TIMELESS)
        if prob:
            eligible &= self.prob > 0
        if mask:
            eligible &= self.mask
        ids = np.flatnonzero(eligible).tolist()
        return sorted(ids, key=lambda e: (self.relations[e], 0 if time is None else self.times[e]))


def store_of(edges, folder, timed=True):
    """A store for node classes, in which node v is asked at time v."""
    nodes = np.arange(40)
    splits = {"train": nodes[:30], "valid": nodes[30:35], "test": nodes[35:]}
    features = np.random.default_rng(0).standard_normal((40, 5), np.float32)
    data = Dataset(edges.graph(timed=timed), features, nodes % 2, splits, nodes if timed else None)
    return prepare_store(DataConfig(cache=str(folder / "cache")), "node", data)


def twin_picks(edges, node, time, step, hop, fanout, by_time="uniform", replace=False, **options):
    """The edge ids that neighbor sampling picks for one node, unless it draws by `prob`."""
    seen, picks = edges.seen(node, time, **options), []
    for relation in sorted(set(edges.relations[seen].tolist())):
        ids = [e for e in seen if edges.relations[e] == relation]
        key = step_key(0, _native.Stream.neighbor, step, hop)
        for part in (node, time or 0, relation):
            key = _native.draw(key, part % 2**64)
        if fanout < 0 or (len(ids) <= fanout and not replace):
            picks += ids
        elif by_time == "latest":
            picks += ids[-fanout:]
        elif replace:
            picks += [ids[_native.draw(key, i) * len(ids) >> 64] for i in range(fanout)]
        else:
            slots = []
            for i, last in enumerate(range(len(ids) - fanout, len(ids))):  # Floyd's algorithm
                slot = _native.draw(key, i) * (last + 1) >> 64
                slots.append(last if slot in slots else slot)
            picks += [ids[slot] for slot in slots]
    return picks


def past_of(batch, seed):
    """All that a batch says about its seed of this number, in a form that does not depend on its other seeds."""
    rows, found = [int(batch.seed_index[seed])], []
    for block in reversed(batch.blocks):
        entries = np.concatenate([np.arange(block.indptr[row], block.indptr[row + 1]) for row in rows])
        reached = np.concatenate([rows, block.indices[entries]]).astype(np.int64)
        per_entry = [block.relations, block.ages, block.counts, block.edge_weights, block.values]
        per_node = [block.src_nodes, block.src_times, block.degrees, block.loop_values]
        per_node.append(block.degrees * 1.0 if block.weighted_degrees is None else block.weighted_degrees)
        found += [np.diff(block.indptr)[rows].tolist(), block.key]
        found += [array[entries].tobytes() for array in [*per_entry, *block.edge_data.values()] if array is not None]
        found += [array[reached].tobytes() for array in per_node if array is not None]
        rows = list(dict.fromkeys(reached.tolist()))
    return found
