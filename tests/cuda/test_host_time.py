import pytest

from benchmarks import host_time

pytestmark = pytest.mark.cuda


def test_a_step_makes_no_more_launches_than_its_layers_need():
    """A layer builds its matrix and multiplies; all but the first scatter a gradient, all but the last drop out twice.

    GAT also has attention and its gradient, an SDDMM, and a scatter in its first layer.
    """
    found = host_time.measure(repeats=2)
    assert {kind: cost.launches for kind, cost in found.items()} == {"sage": 12, "gcn": 12, "gat": 22}
