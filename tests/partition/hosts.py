"""Several hosts in one process: each has only its shipments, and reaches the others by plain calls."""

from dataclasses import replace

from distgnn.graph.store import open_outline
from distgnn.partition import Partition
from distgnn.partition.client import Partitions
from distgnn.partition.holdings import Spread
from distgnn.partition.shipments import Cache, Layout, Part, StoreCopy, receive


def ship(store, folder, shipment):
    meta, size = shipment.describe(store)
    receive(path := folder / shipment.name, meta, shipment.pieces(store))
    assert abs(sum(file.stat().st_size for file in path.glob("*.bin")) - size) <= 8 + size // 10
    return path


class Hosts(Partitions):
    """`homes` has each partition's host. `cache` is the size in bytes of each host's, and what it is chosen by."""

    def __init__(self, spec, folder, homes, method="auto", replicate=False, cache=None, hosts=None):
        store, seed = spec.store, spec.store._random_edge_seed
        layout, self.specs, self.partitions = Layout(len(homes), method).settled(store), [], {}
        for host in range(hosts or max(homes) + 1):
            mine, own = tuple(i for i, home in enumerate(homes) if home == host), folder / f"host{host}"
            parts = {i: ship(store, own, Part(layout, i, not replicate, spec.half, seed)) for i in mine}
            rows = cache and Cache(layout, mine, *cache, spec.half, spec.sampler, spec.batch_size, seed)
            spread = Spread(host, homes, ship(store, own, layout), parts, rows and ship(store, own, rows), replicate)
            outline = open_outline(ship(store, own, StoreCopy(edges=replicate)), seed)
            assert outline.fingerprint == store.fingerprint
            self.specs.append(replace(spec, store=outline, spread=spread))
            self.partitions |= {i: Partition(self.specs[-1], i, len(homes), 1, self) for i in mine}
        self._homes, self.calls = homes, 0

    def start_on(self, host, call):
        self.calls += 1
        answer = call(self.partitions[self._homes.index(host)])
        return lambda: answer

    def start_at(self, index, call):
        answer = call(self.partitions[index])
        return lambda: answer

    def start_nearby(self, turn, call):
        raise AssertionError("Only a trainer asks for batches, through `Near`.")


class Near(Partitions):
    """The partitions, as a trainer on `host` reaches them."""

    def __init__(self, hosts, host):
        self._hosts, self._partition = hosts, hosts.partitions[min(hosts.specs[host].spread.parts, default=0)]

    def start_on(self, host, call):
        return self._hosts.start_on(host, call)

    def start_at(self, index, call):
        return self._hosts.start_at(index, call)

    def start_nearby(self, turn, call):
        answer = call(self._partition)
        return lambda: answer
