"""Gets each host its data. One host, the store host, has the whole store and cuts the others' shipments from it.

A host gets its partitions, a fixed cache of the other hosts' rows that its batches will most likely read, and the
store's outline. The driver gets only the outline. The head is the store host only if no worker has the input.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from distgnn._console import say
from distgnn.cluster.agent import HostAgent, Order, Stock, pieces_from
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.hosts import Hosts
from distgnn.cluster.placement import Host, HostShare, Placement
from distgnn.cluster.room import Need, Room, check_room
from distgnn.cluster.shipment_cache import ShipmentCache, StoreLocation
from distgnn.cluster.stores import StoreSpec
from distgnn.cluster.watch import Watched
from distgnn.errors import DataError, RunError
from distgnn.graph import Outline
from distgnn.graph.store import whole
from distgnn.partition.holdings import Holdings, Spread
from distgnn.partition.shipments import Cache, Layout, Part, Shipment, StoreCopy
from distgnn.training.workers import TrainerSpec


@dataclass(frozen=True)
class Delivery:
    """What one host has of the data, and the shipped folders that this consists of."""

    holdings: Holdings
    copies: list[Path]


class Supply:
    """Call `adopt` or `prepare` first. Work on the store takes as long as it is large, so only pings time it."""

    _store_host_id: str
    _location: StoreLocation
    _store_spec: StoreSpec  # by which another host can take the store host's place
    _cache: ShipmentCache

    def __init__(self, config: ClusterConfig, hosts: Hosts) -> None:
        self._config = config
        self._hosts = hosts
        self._watch = hosts.watch
        self._layout: Layout | None = None
        self._checked_hosts: set[str] = set()

    def adopt(self, store: Outline, store_spec: StoreSpec | None = None) -> None:
        """Make this process's host the store host. Without a `store_spec`, no other host can be supplied."""
        self._store_host_id = self._hosts.here
        self._location = StoreLocation.of(whole(store))
        if store_spec is not None:
            self._store_spec = store_spec.durable() or replace(store_spec, own=None)
            self._cache = ShipmentCache.of(self._store_spec, self._location)

    def prepare(self, store_spec: StoreSpec) -> Outline:
        """Have a worker prepare the store, and return its outline."""
        self._store_spec = store_spec
        self._choose_store_host(fingerprint=None)
        self._cache = ShipmentCache.of(self._store_spec, self._location)
        return self.copy(StoreCopy())

    def copy(self, shipment: StoreCopy) -> Outline:
        """Bring some or all of the store to this process's host."""
        if self._store_host_id == self._hosts.here:
            return self._location.open()
        self._cache.reserve([shipment])
        if self._cache.size_of(shipment) is None:
            source = self._store_agent()
            (order,) = self._describe(source, [shipment])
            check_room(Host("", "of the driver", 0), Need(disk=order.size), Room.here(self._cache.path))
            wait = partial(self._watch.result, source, timeout=self._config.start_timeout)
            self._cache.put(shipment, order.meta, pieces_from(source.remote, self._location, order, wait))
        return replace(self._location, path=self._cache.path / shipment.name).open()

    def provide(self, spec: TrainerSpec, placement: Placement) -> list[Delivery]:
        """Ship what each host lacks, after checking that it has room."""
        host_ids = [share.host.id for share in placement.shares]
        if host_ids == [self._hosts.here] and self._store_host_id == self._hosts.here:
            store = whole(self._location.open())  # the spec has an outline if this host took over from another
            mapped = store.features.nbytes + store.graph.indices.nbytes
            self._check_room(spec, placement, placement.shares[0], Room.here(store.path), mapped, to_ship=0)
            return [Delivery(Holdings(self._location.path), copies=[])]

        # Hosts that have all they need go on even if the store host is gone.
        has_layout = self._layout is not None and self._layout.count == len(placement.homes)
        stocks = self._take_stock(spec, placement) if has_layout or len(host_ids) == 1 else None
        if stocks is not None and not any(stock.missing for stock in stocks):
            for share, stock in zip(placement.shares, stocks, strict=True):
                self._check_room(spec, placement, share, stock.room, stock.bytes_present, to_ship=0)
        else:
            source = self._store_agent()
            if len(host_ids) > 1:
                if not has_layout:
                    say(f"splitting the graph into {len(placement.homes)} partitions")
                layout = Layout(len(placement.homes), self._config.partitioner)
                call = source.remote.start(HostAgent.settle, self._location, layout)
                self._layout = self._watch.result(source, call, slow=True)
            stocks = self._take_stock(spec, placement)
            self._ship(spec, placement, stocks, source)
        self._hosts.dismiss_all_but({self._store_host_id, *host_ids})
        return [self._delivery(placement, number, stock) for number, stock in enumerate(stocks)]

    # Shipments

    def _wanted(self, spec: TrainerSpec, placement: Placement, share: HostShare) -> list[Shipment]:
        """The first is the store or its outline, and on several hosts the second is the layout."""
        if len(placement.shares) == 1:
            return [] if share.host.id == self._store_host_id else [StoreCopy(edges=True, features=True)]
        config, data, layout = self._config, spec.data, self._layout
        assert layout is not None
        seed = self._location.random_edge_seed
        wanted = [StoreCopy(edges=config.replicate_graph), layout]
        wanted += [Part(layout, index, not config.replicate_graph, data.half, seed) for index in share.partitions]
        if share.trainers and config.cache_gb != 0:
            size = None if config.cache_gb is None else round(config.cache_gb * 1e9)
            wanted.append(
                Cache(layout, share.partitions, size, config.cache_by, data.half, data.sampler, data.batch_size, seed)
            )
        return wanted

    def _delivery(self, placement: Placement, number: int, stock: Stock) -> Delivery:
        folder, wanted = stock.folder, stock.wanted
        paths = [folder / shipment.name for shipment in wanted]
        spread = None
        if len(placement.shares) > 1:
            parts = {each.index: folder / each.name for each in wanted if isinstance(each, Part)}
            cache = next((folder / each.name for each in wanted if isinstance(each, Cache)), None)
            spread = Spread(number, placement.homes, paths[1], parts, cache, self._config.replicate_graph)
        store = paths[0] if paths else self._location.path
        return Delivery(Holdings(store, spread, scratch=folder), copies=[folder, *paths])

    def _take_stock(self, spec: TrainerSpec, placement: Placement) -> list[Stock]:
        calls = {}
        for share in placement.shares:
            agent = self._hosts.agent(share.host)
            calls[agent] = agent.remote.start(HostAgent.take_stock, self._cache, self._wanted(spec, placement, share))
        return self._watch.results(calls, self._config.start_timeout)

    def _describe(self, source: Watched[HostAgent], shipments: list[Shipment]) -> list[Order]:
        return self._watch.result(source, source.remote.start(HostAgent.describe, self._location, shipments), slow=True)

    def _ship(self, spec: TrainerSpec, placement: Placement, stocks: list[Stock], source: Watched[HostAgent]) -> None:
        orders_by_agent = {}
        for share, stock in zip(placement.shares, stocks, strict=True):
            orders = self._describe(source, stock.missing)
            size = sum(order.size for order in orders)
            self._check_room(spec, placement, share, stock.room, stock.bytes_present + size, to_ship=size)
            if orders:
                say(f"sending {size / 1e6:,.1f} MB to {share.host.address}")
                orders_by_agent[self._hosts.agent(share.host)] = orders
        timeout = self._config.start_timeout
        calls = {
            agent: agent.remote.start(HostAgent.fetch, self._cache, source.remote, self._location, orders, timeout)
            for agent, orders in orders_by_agent.items()
        }
        source.vital = True
        try:
            self._watch.results(calls)
        finally:
            source.vital = False

    def _check_room(
        self, spec: TrainerSpec, placement: Placement, share: HostShare, room: Room, mapped: int, to_ship: int
    ) -> None:
        if share.host.id in self._checked_hosts:  # our own workers use its memory by now, so only the disk counts
            room = replace(room, memory=2**62, shared_memory=2**62)
        need = Need.of(spec, placement, share, self._config.batches_ahead(len(placement.shares)), mapped, to_ship)
        for warning in check_room(share.host, need, room):
            say(f"warning: {warning}")
        self._checked_hosts.add(share.host.id)

    # The store host

    def _store_agent(self) -> Watched[HostAgent]:
        """If the store host is gone, another takes its place first."""
        for host in self._hosts.alive():
            if host.id == self._store_host_id:
                return self._hosts.agent(host)
        return self._hosts.agent(self._choose_store_host(self._location.fingerprint))

    def _choose_store_host(self, fingerprint: str | None) -> Host:
        """Have the best-placed host prepare the store. Once the run has begun, it must come to that `fingerprint`."""
        alive = self._hosts.alive()
        workers = [host for host in alive if host.cpus > 0]
        heads = [host for host in alive if host.cpus == 0]  # these prepare only if no worker has the input
        missing: Path | None = None
        for candidates in (workers, heads):
            hosts = {self._hosts.agent(host): host for host in candidates}
            calls = {agent: agent.remote.start(HostAgent.look, self._store_spec) for agent in hosts}
            inputs = self._watch.survivors(calls, self._config.start_timeout)
            if hosts and not inputs:
                raise next(agent.loss for agent in hosts if agent.loss)
            able = [agent for agent, found in inputs.items() if found.missing is None]
            if able:
                at_hand = [agent for agent in able if inputs[agent].at_hand]
                host = hosts[(at_hand or able)[0]]
                self._prepare_on(host, fingerprint)
                return host
            for found in inputs.values():
                missing = found.missing
        if self._hosts.await_suspects():
            return self._choose_store_host(fingerprint)
        if fingerprint is None:
            raise DataError(f"{missing} does not exist on any host of the cluster. Check the path.")
        raise RunError(
            f"The host that had the store is gone, and no other has its input, {missing}. Bring that host back and run "
            "again. With data.cache=s3://..., any host can take over."
        )

    def _prepare_on(self, host: Host, fingerprint: str | None) -> None:
        say(f"store: on {host.address}")
        agent = self._hosts.agent(host)
        prepared = self._watch.result(agent, agent.remote.start(HostAgent.prepare, self._store_spec), slow=True)
        for line in prepared.lines:
            say(line)
        if fingerprint is not None and prepared.location.fingerprint != fingerprint:
            raise DataError(f"The input on {host.address} is not what the run began with. Make it so, and run again.")
        self._store_host_id = host.id
        self._location = prepared.location
        self._store_spec = prepared.durable or self._store_spec
