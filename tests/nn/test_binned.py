"""The CPU's kernel for binned features, against the same in torch's ops."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from distgnn.errors import DataError
from distgnn.nn.aggregate import gathered
from distgnn.nn.binned import Binned, codes_of, composed_codes
from distgnn.ops.rows import Rows
from tests.nn.test_slot_products import ALL_NODES, GRAPH, arranged

BINS = {
    "column": [0, 0, 1, 0, 1],
    "low": [-1, 0, -2, 0.5, 0],
    "high": [0, 0.5, 0, 3, 1],
    "mean": [0.7, 0.4, 0.8, 0, 0.3],
}
NO_BINS = {key: [] for key in BINS}


def encoders(dtype=torch.float64):
    return [
        Binned(bins, others).to(dtype)
        for bins, others in [(BINS, slice(2, 3)), (BINS, slice(3, 3)), (NO_BINS, slice(0, 0))]
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("seeds", [ALL_NODES, []], ids=["all", "none"])
def test_codes_are_the_same_from_a_table_and_from_its_rows(dtype, seeds):
    block, table = arranged(GRAPH, seeds), GRAPH.x.to(dtype).clone()
    table[0, 0], table[1, 0] = torch.nan, torch.inf
    rows = Rows(table, block.src_nodes)
    expected = composed_codes(encoders(dtype), block, rows, 7)
    for x in (rows, rows.gather()):
        assert_close(gathered(codes_of(encoders(dtype), block, x, 7)), expected, equal_nan=True)


def test_a_node_at_several_times_is_encoded_once():
    block = arranged(GRAPH)
    assert len(codes_of(encoders(), block, Rows(GRAPH.x, block.src_nodes), 6).table) == 15 < block.num_src


def test_rows_and_columns_outside_the_table_are_refused():
    block = replace(arranged(GRAPH), src_times=None)
    for table, width in [(GRAPH.x[:9], 6), (GRAPH.x[:, :1], 6), (GRAPH.x[:, :2], 6), (GRAPH.x, 5)]:
        with pytest.raises(DataError, match="out of range"):
            codes_of(encoders(), block, Rows(table, block.src_nodes), width)
