"""One function per command. Its docstring is its help, and it imports late so that help comes at once."""

from pathlib import Path
from typing import Any

from distgnn.cli.keys import keys
from distgnn.cli.predict import predict
from distgnn.cli.report import report
from distgnn.errors import ConfigError


def train(settings: list[str]) -> None:
    """Train a model, and print its scores.

    distgnn train config=demo
    distgnn train config=products_sage train.epochs=5 cluster.trainers=2
    distgnn train data.nodes=accounts.csv data.edges=transfers.parquet data.label=is_fraud
    distgnn train train.task=link data.edges=follows.csv data.undirected=true
    distgnn train data.path=FOLDER model.kind=gcn sampler.fanouts=10,10
    distgnn train resume=runs/a

    config= names a YAML file, or a shipped config:
      with generated data   demo
      downloaded from OGB   arxiv_gcn, products_sage, products_sage_prob, products_sage_mask,
                            products_labor, papers100m_sage, citation2_sage
      with data you fetch   cora_gcn, cora_sage, cora_gat, cora_link, tolokers_sage (see docs/data.md)

    data.path= takes a store, or a folder in OGB's raw layout. run.dir= names the run's folder;
    the default is a new one under runs/. cluster.mode=local trains in this process, without Ray.
    `distgnn keys` lists every key.
    """
    from distgnn import api

    result = api.train(*_split(settings, "config"))
    if not result.finished:
        print(f"stopped at step {result.step} (run.max_steps); go on with resume={result.run_dir} run.max_steps=null")
        return
    splits = {"valid": result.valid, "test": result.test}
    scores = [f"{split} {metric} {score:.4f}" for split in splits for metric, score in splits[split].items()]
    print(f"best epoch {result.best_epoch}: {', '.join(scores) or 'no nodes to score'}")


def prepare(settings: list[str]) -> None:
    """Build the store for a config's data, and print its folder. Training does this itself when needed.

    distgnn prepare config=products_sage
    distgnn prepare data.path=FOLDER data.undirected=true data.cache=stores
    distgnn prepare config=products_sage data.cache=s3://ml/stores

    It takes the keys of train, of which data.* and train.task decide the store.
    """
    from distgnn import api

    spec = api.store_spec_of(*_split(settings, "config"))
    path, durable = spec.obtain().path, spec.durable()
    print(path if durable is None else durable.config.path)


def inspect(settings: list[str]) -> None:
    """Describe a config's data: counts, degrees, class balance, the memory it needs, and what looks wrong.

    distgnn inspect config=demo
    distgnn inspect data.tables=shop data.target=churn
    distgnn inspect data.nodes=accounts.csv data.edges=transfers.parquet data.label=is_fraud
    distgnn inspect config=products_sage cluster.partitions=4

    It takes the keys of train. With cluster.partitions above 1, it also shows the cut and the balance.
    """
    from distgnn.api import inspection

    for line in inspection.inspect(*_split(settings, "config")):
        print(line, flush=True)


def generate(settings: list[str]) -> None:
    """Write a generated graph in OGB's raw CSV layout.

    distgnn generate out=graph nodes=100000 edges=2000000

    The other keys are features, classes, signal, train, valid and seed: see `distgnn keys data.generate`.
    Each edge is listed once, so read the folder with data.undirected=true.
    """
    from distgnn.config import compose
    from distgnn.data.generator import GeneratorConfig
    from distgnn.data.ogb_writer import write_generated

    out, overrides = _split(settings, "out")
    config = compose(GeneratorConfig, overrides)
    config.check()
    if not out:
        raise ConfigError("Say where to write, with out=FOLDER.")
    write_generated(config, Path(out))
    print(out)


def doctor(settings: list[str]) -> None:
    """Report the installation, and check each kernel on this machine's GPU against the CPU.

    distgnn doctor

    The exit status is 1 if a check fails. Without a GPU, nothing is checked.
    """
    from distgnn.cli.doctor import examine

    if settings:
        raise ConfigError(f"doctor takes no settings, but got {settings[0]}.")
    examine()


def _split(settings: list[str], key: str) -> tuple[str | None, dict[str, Any]]:
    from distgnn.config import parse_overrides

    overrides = parse_overrides(settings)
    return overrides.pop(key, None), overrides


ALL = (train, predict, report, prepare, inspect, generate, keys, doctor)
# What the usage line calls a command's arguments, where they are not settings.
ARGUMENTS = {keys: "KEY"}
