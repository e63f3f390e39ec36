"""A training step on a generated shop's database, sampling included, beside PyG.

Batches have 512 seeds, each a customer or a product at a time, and fanouts 128 and 64 for each relation, picked
uniformly. PyG trains `HeteroSAGE` of shop_pyg.py, 128 wide, with Adam. Our `model.kind=sage` has those layers, and also
weighs each edge's age and each relation's count. The default model is timed at that width and those fanouts.
"""

import tempfile
from typing import Any

from benchmarks import harness, shop_data
from benchmarks.shop_data import BATCH, FANOUTS, LEARNING_RATE, SKEWS, WIDTH

STEPS, PEER_STEPS = 21, 11
SHAPE = {
    "model.hidden": WIDTH,
    "sampler.fanouts": FANOUTS,
    "sampler.by_time": "uniform",
    "train.batch_size": BATCH,
    "train.epoch_steps": 1000,  # so that no validation falls among the timed steps
}
MODELS: dict[str, dict[str, Any]] = {
    "PyG's model": {"model.kind": "sage", "model.dropout": 0, "optim.kind": "adam", "optim.lr": LEARNING_RATE},
    "the default model": {},
}


def step_times(folder: str, kind: str) -> list[float]:
    """For each of `MODELS`."""
    from distgnn import Run

    def time_of(model: dict[str, Any]) -> float:
        keys = shop_data.data_keys(folder, kind) | SHAPE | model | {"cluster.mode": "local"}
        with tempfile.TemporaryDirectory() as scratch, Run(None, keys | {"run.dir": scratch}) as run:
            return harness.median_ms(lambda _: run.train(until=run.step + 1), STEPS, warm_up=3)

    shop_data.loaded_store(folder, kind)
    return [time_of(model) for model in MODELS.values()]


def main() -> None:
    options = shop_data.parser(__doc__).parse_args()
    folder, threads = shop_data.tables(options), options.threads
    mine = {kind: harness.measure(None, "benchmarks.shop:step_times", folder, kind, threads=threads) for kind in SKEWS}
    rows = [[f"distgnn, {name}", *(f"{mine[kind][i]:,.0f} ms" for kind in SKEWS)] for i, name in enumerate(MODELS)]
    for allocator, tuned in harness.ALLOCATORS.items() if options.pyg else ():
        function = "benchmarks.shop_pyg:step_times"
        theirs = harness.measure(options.pyg, function, folder, PEER_STEPS, threads=threads, tuned=tuned)
        gains = {kind: " and ".join(f"{theirs[kind] / ms:.1f}×" for ms in mine[kind]) for kind in SKEWS}
        rows.append([f"PyG, {allocator}", *(f"{theirs[kind]:,.0f} ms, {gains[kind]}" for kind in SKEWS)])
    harness.print_machine(threads)
    harness.print_table(["Seeds", *map(str.capitalize, SKEWS)], rows)


if __name__ == "__main__":
    main()
