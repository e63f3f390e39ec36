"""Stored runs go on unchanged only while these picks keep their draws. The first release gave these digests."""

import hashlib

import numpy as np
import pytest

from distgnn import Graph, _native
from distgnn.sampling import NeighborSampler

NODES = 600
FANOUTS = [1, 5, 10, 15, 32, 33, 100, -1]
WEIGHTS = {"none": {}, "prob": {"prob": "w"}, "mask": {"mask": "keep"}, "both": {"prob": "w", "mask": "keep"}}
DIGESTS = {
    ("none", "auto"): "59444d1fda02317c",
    ("prob", "index"): "773d52db0fec644f",
    ("prob", "quickselect"): "3adec66942dc4fb9",
    ("mask", "index"): "f23d59252a7f3d70",
    ("mask", "quickselect"): "a5bdaa5319fa455b",
    ("both", "index"): "cb0664588de65c0c",
    ("both", "quickselect"): "d3d4e2c4a5b84dec",
}


@pytest.fixture(scope="module")
def graph():
    """Rows of 0 to 700 edges. In every other one, the weights are so uneven that the index hands over to a scan."""
    sizes = np.arange(NODES) % 120
    sizes[::50] = 700
    bits = _native.draw_each(1, np.arange(sizes.sum()))
    is_uneven = np.repeat(np.arange(NODES) % 2, sizes)
    exponents = (bits >> 16 & 63).astype(np.int32) * is_uneven
    data = {"w": np.ldexp((bits >> 24 & 7).astype(np.float32), -exponents), "keep": bits >> 32 & 3 > 0}
    return Graph.from_csc(np.append(0, sizes.cumsum()), (bits % NODES).astype(np.int32), data)


def digest_of(graph, weights, pick, options):
    digest = hashlib.sha256()
    for replace in (False, True):
        for fanout in FANOUTS:
            sampler = NeighborSampler(graph, [2, fanout], pick=pick, replace=replace, **WEIGHTS[weights], **options)
            for block in sampler.sample(np.arange(0, NODES, 3), step=7).blocks:
                for array in (block.indptr, block.indices, block.src_nodes):
                    digest.update(array.astype("<i8").tobytes())
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 4, "edge_ids": True}, {"unbiased": False}], ids=str)
@pytest.mark.parametrize(("weights", "pick"), DIGESTS)
def test_picks_keep_their_released_draws(graph, weights, pick, options, instruction_sets):
    for _ in instruction_sets:
        assert digest_of(graph, weights, pick, options) == DIGESTS[weights, pick]
