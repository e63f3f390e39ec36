"""One actor per host, for its disk: it prepares the store, cuts shipments from it, or receives them."""

import io
import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Event
from typing import Any

from distgnn._progress import report_progress
from distgnn._system import release_freed_memory
from distgnn.cluster.actors import Actor, DriverEnvironment
from distgnn.cluster.devices import gpu_problem
from distgnn.cluster.output import tail_of
from distgnn.cluster.remote import Remote, in_pool, result_of
from distgnn.cluster.room import Room
from distgnn.cluster.shipment_cache import ShipmentCache, StoreLocation
from distgnn.cluster.stores import StoreSpec
from distgnn.graph import Store
from distgnn.graph.derived import Arrays
from distgnn.graph.store import whole
from distgnn.partition.shipments import Layout, Shipment


@dataclass(frozen=True)
class Inputs:
    """How well a host is placed to prepare a store.

    Attributes:
        missing: A file that it lacks and cannot do without.
        at_hand: Whether it would have nothing to download.
    """

    missing: Path | None
    at_hand: bool


@dataclass(frozen=True)
class Prepared:
    """`durable` is a spec by which any other host can get the store, if there is one. `lines` are for the user."""

    location: StoreLocation
    durable: StoreSpec | None
    lines: list[str]


@dataclass(frozen=True)
class Order:
    """A shipment, with the start of its manifest and its size in bytes."""

    shipment: Shipment
    meta: dict[str, Any]
    size: int


@dataclass(frozen=True)
class Stock:
    """What a host has of the shipments that it needs. They lie in `folder`."""

    wanted: list[Shipment]
    missing: list[Shipment]
    bytes_present: int
    folder: Path
    room: Room


class HostAgent(Actor):
    def __init__(self, environment: DriverEnvironment) -> None:
        super().__init__(environment)
        self._transfers: dict[str, Iterator[Arrays]] = {}
        self._stderr = _Lines()
        sys.stderr = self._stderr

    def gpu_problem(self) -> str | None:
        return gpu_problem()

    @in_pool("control")
    def output_of(self, files: list[Path]) -> str:
        return tail_of(files)

    # On the store host

    def look(self, store_spec: StoreSpec) -> Inputs:
        stored = store_spec.stored()
        if isinstance(stored, Path):
            return Inputs(missing=None, at_hand=True)
        missing = store_spec.missing_input()
        if missing is not None:
            return Inputs(missing=None if stored else missing, at_hand=False)
        return Inputs(missing=None, at_hand=store_spec.config.name is None or Path(store_spec.config.root).is_dir())

    def prepare(self, store_spec: StoreSpec) -> Prepared:
        location = StoreLocation.of(store_spec.obtain())
        release_freed_memory()
        return Prepared(location, store_spec.durable(), self._take_lines())

    def settle(self, location: StoreLocation, layout: Layout) -> Layout:
        return layout.settled(_open(location))

    def describe(self, location: StoreLocation, shipments: list[Shipment]) -> list[Order]:
        orders = []
        for shipment in shipments:
            meta, size = shipment.describe(_open(location))
            orders.append(Order(shipment, meta, size))
        release_freed_memory()
        return orders

    @in_pool("serve")
    def next_piece(self, location: StoreLocation, shipment: Shipment, transfer: str) -> Arrays | None:
        if transfer not in self._transfers:
            self._transfers[transfer] = shipment.pieces(_open(location))
        piece = next(self._transfers[transfer], None)
        if piece is None:
            del self._transfers[transfer]
        return piece

    # On every host

    def take_stock(self, cache: ShipmentCache, wanted: list[Shipment]) -> Stock:
        """This first deletes the copies that no run uses, so that their space counts as free."""
        cache.reserve(wanted)
        cache.prune_other_shipments()
        sizes = [cache.size_of(shipment) for shipment in wanted]
        missing = [shipment for shipment, size in zip(wanted, sizes, strict=True) if size is None]
        return Stock(wanted, missing, sum(size or 0 for size in sizes), cache.path, Room.here(cache.path))

    def fetch(
        self,
        cache: ShipmentCache,
        source: "Remote[HostAgent]",
        location: StoreLocation,
        orders: list[Order],
        piece_timeout: float,
    ) -> None:
        halted = Event()
        self._halted = halted

        def wait(call: Future[Arrays | None]) -> Arrays | None:
            return result_of(call, "the host with the store", halted, piece_timeout)

        for order in orders:
            cache.put(order.shipment, order.meta, pieces_from(source, location, order, wait))

    def _take_lines(self) -> list[str]:
        return self._stderr.take()


def pieces_from(
    source: Remote[HostAgent],
    location: StoreLocation,
    order: Order,
    wait: Callable[[Future[Arrays | None]], Arrays | None],
) -> Iterator[Arrays]:
    """The store host cuts the next piece while the caller writes this one."""
    transfer = uuid.uuid4().hex
    received = 0
    call = source.start(HostAgent.next_piece, location, order.shipment, transfer)
    while (piece := wait(call)) is not None:
        call = source.start(HostAgent.next_piece, location, order.shipment, transfer)
        yield piece
        received += sum(array.nbytes for array in piece.values())
        report_progress(f"received {received / 1e6:,.0f} of {order.size / 1e6:,.0f} MB")


@lru_cache(1)
def _open(location: StoreLocation) -> Store:
    return whole(location.open())


class _Lines(io.TextIOBase):
    """Collects what would go to standard error, for the driver to print."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def write(self, text: str) -> int:
        self._parts.append(text)
        return len(text)

    def take(self) -> list[str]:
        parts, self._parts = self._parts, []
        return [line for line in "".join(parts).splitlines() if line]
