import pytest
import torch

from distgnn import _native
from tests.ops.reference import ISAS


@pytest.fixture(params=ISAS, ids=lambda isa: isa.name, scope="module")
def isa(request):
    """Runs a test once on each instruction set that this CPU has."""
    _native.set_isa(request.param)
    yield
    _native.set_isa(_native.best_isa())


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
