"""Where a host keeps what it was sent of a store."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from distgnn.cluster.copies import hold, prune
from distgnn.cluster.stores import StoreSpec
from distgnn.errors import DataError, RunError
from distgnn.graph import Outline, Store
from distgnn.graph.derived import LOCK_SECONDS, Arrays
from distgnn.graph.folder import open_folder
from distgnn.graph.store import reopen
from distgnn.partition.shipments import Shipment, receive


@dataclass(frozen=True)
class StoreLocation:
    """A whole store on the disk of one host, the store host."""

    path: Path
    random_edge_seed: int | None
    fingerprint: str

    @classmethod
    def of(cls, store: Store) -> "StoreLocation":
        return cls(store.path, store._random_edge_seed, store.fingerprint)

    def open(self) -> Outline:
        return reopen(self.path, self.random_edge_seed, self.fingerprint)


@dataclass(frozen=True)
class ShipmentCache:
    """One store's folder under `shipped/`, on whichever host a method is called."""

    store_spec: StoreSpec
    name: str

    @classmethod
    def of(cls, store_spec: StoreSpec, location: StoreLocation) -> "ShipmentCache":
        path_hash = hashlib.sha256(bytes(location.path)).hexdigest()[:8]
        return cls(store_spec, f"{location.path.name}-{path_hash}-{location.fingerprint[:16]}")

    @property
    def path(self) -> Path:
        return self.store_spec.local_cache / "shipped" / self.name

    def reserve(self, shipments: Iterable[Shipment]) -> None:
        """Keep these from being pruned while this process lives, and delete the other stores that no run uses."""
        with self._writing():
            hold(self.path)
            for shipment in shipments:
                hold(self.path / shipment.name)
        prune(self.path.parent.iterdir())

    def prune_other_shipments(self) -> None:
        """Delete what was sent of this store for other shapes, unless a run uses it."""
        prune(self.path.glob("[!.]*-*"))  # a hidden folder is a shipment on its way

    def size_of(self, shipment: Shipment) -> int | None:
        """Its bytes, if it is here and whole."""
        try:
            return sum(array.nbytes for array in open_folder(self.path / shipment.name).values())
        except DataError:
            return None

    def put(self, shipment: Shipment, meta: dict[str, Any], pieces: Iterator[Arrays]) -> None:
        self.reserve([shipment])
        with self._writing(), FileLock(self.path / f"{shipment.name}.lock", timeout=LOCK_SECONDS):
            if self.size_of(shipment) is None:  # another run may have received it meanwhile
                receive(self.path / shipment.name, meta, pieces)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"{self.path} cannot be written: {error.strerror or error}. Make room, or set data.cache elsewhere."
            ) from None
