"""Which shipments a host keeps. Other runs are child processes, since a hold lasts as long as its process."""

import multiprocessing
import sys
from dataclasses import replace

import pytest

from distgnn import prepare
from distgnn.cluster.actors import DriverEnvironment
from distgnn.cluster.agent import HostAgent
from distgnn.cluster.shipment_cache import ShipmentCache, StoreLocation
from distgnn.cluster.stores import StoreSpec
from distgnn.data.config import DataConfig
from distgnn.partition.shipments import Layout
from tests.support import SMALL

TWO, THREE = Layout(2, "range"), Layout(3, "range")


@pytest.fixture
def cache(tmp_path):
    return ShipmentCache.of(StoreSpec(DataConfig(cache=str(tmp_path))), StoreLocation.of(prepare(None, SMALL)))


@pytest.fixture
def take_stock(monkeypatch):
    monkeypatch.setattr(sys, "stderr", sys.stderr)  # which an agent replaces
    return HostAgent(DriverEnvironment(home=None, path=[])).take_stock


@pytest.fixture
def other_run():
    store, forking, runs = prepare(None, SMALL), multiprocessing.get_context("fork"), []

    def start(cache, shipment):
        received = forking.Event()

        def receive_and_stay():
            cache.put(shipment, {}, shipment.pieces(store))
            received.set()
            forking.Event().wait()

        runs.append(forking.Process(target=receive_and_stay))
        runs[-1].start()
        assert received.wait(60)
        return runs[-1]

    yield start
    for run in runs:
        kill(run)


def kill(run):
    run.kill()
    run.join()


def test_another_stores_shipments_stay_for_as_long_as_a_run_uses_them(cache, take_stock, other_run):
    other = replace(cache, name="another-store")
    run = other_run(other, TWO)
    take_stock(cache, [TWO])
    assert other.size_of(TWO) > 0
    kill(run)
    take_stock(cache, [TWO])
    assert not list(cache.path.parent.glob("*another*"))


def test_a_run_reuses_the_shipments_of_its_shape_and_prunes_the_unused_ones_of_others(cache, take_stock, other_run):
    kill(other_run(cache, TWO))
    run = other_run(cache, THREE)
    assert take_stock(cache, [TWO]).missing == []
    assert cache.size_of(THREE) > 0
    kill(run)
    assert take_stock(cache, [TWO]).missing == []
    assert cache.size_of(THREE) is None
