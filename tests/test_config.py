import dataclasses
import subprocess
import sys

import pytest

from distgnn.api.resolve import resolve_config
from distgnn.config import Config, compose, configs_folder, parse_overrides, read_file, to_yaml
from distgnn.errors import ConfigError
from tests.support import ROOT


def load(*overrides, name="demo"):
    return resolve_config(name, overrides)[0]


@pytest.mark.parametrize("name", sorted(path.stem for path in configs_folder().glob("*.yaml")))
def test_shipped_configs_pass_their_checks(name):
    assert load("data.path=somewhere", name=name) != load("data.path=somewhere", name=None)


@pytest.mark.parametrize("text", ["007", "no", "${oc.env:HOME}", "a: b", "[x", "???", "1e3", " é # ", "a\\${b}"])
def test_text_arrives_as_typed_and_survives_the_saved_config(text, tmp_path):
    config = load(f"sampler.prob={text}")
    assert config.sampler.prob == text
    (tmp_path / "saved.yaml").write_text(to_yaml(config))
    assert load(name=tmp_path / "saved.yaml") == config
    assert compose(Config, parse_overrides(dataclasses.asdict(config))) == config


def test_values_take_the_forms_that_people_type():
    assert (
        load("sampler.fanouts=15,10,5").sampler.fanouts
        == load("sampler.fanouts=[15, 10, 5]").sampler.fanouts
        == [15, 10, 5]
    )
    assert load("sampler.fanouts=-1").sampler.fanouts == [-1]
    assert (load("seed=010").seed, load("sampler.fanouts=010,100").sampler.fanouts) == (10, [10, 100])
    assert resolve_config("demo", {"model.args.dims": (4, 4)})[0].model.args == {"dims": [4, 4]}
    assert load("optim.lr=1e-3").optim.lr == 0.001
    assert load("data.undirected=True").data.undirected is True
    assert load("cluster.trainers=null", "sampler.prob=null").cluster.trainers is None
    assert load("model.args.width=3", "model.args.name=x").model.args == {"width": 3, "name": "x"}
    assert resolve_config("demo", {"train": {"epochs": 2}, "sampler.fanouts": (3, 2)})[0].train.epochs == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "train.epoch is not a config key. Did you mean train.epochs?"),
        ("lr=0.1", "Did you mean optim.lr?"),
        ("train.epochs.x=3", "not a config key"),
        ("train=3", "train is a section"),
        ("train.epochs", "not of the form key=value"),
        ("train.epochs=many", "train.epochs is 'many', but must be an integer"),
        ("train.epochs=2.5", "must be an integer"),
        ("train.epochs=null", "must be an integer"),
        ("train.epochs=${x", "train.epochs"),
        ("train.epochs=???", "train.epochs"),
        ("train.batch_size=0", "at least 1"),
        ("optim.lr=nan", "optim.lr"),
        ("data.undirected=maybe", "true or false"),
        ("sampler.fanouts=5,0", "sampler.fanouts"),
        ("sampler.fanouts=[5", "brackets"),
        ("sampler.fanouts=a,b", "list of integers"),
        ("sampler.kappa=4", "unless sampler.kind=labor"),
        ("model.layers=3", "as many as sampler.fanouts"),
        ("eval.fanouts=5", "like sampler.fanouts"),
        ("model.kind=", "model.kind"),
        ("cluster.mode=slurm", "one of ray, local"),
        ("cluster.trainers=0", "cluster.trainers"),
        ("data.name=ogbn-mag", "one of ogbn-proteins"),
        ("data.generate=null", "No data is given"),
        ("seed=-1", "seed"),
    ],
)
def test_a_wrong_override_is_named(override, message):
    with pytest.raises(ConfigError) as error:
        load(override)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: [", "line"),
        ("- 1", "sections"),
        ("train: {epoch: 1}", "train.epochs"),
        ("sampler: {prob: no}", "quotes"),
        ("run: {dir: 2024_01_05}", "quotes"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load(name=tmp_path / "a.yaml")
    with pytest.raises(ConfigError, match="Did you mean cora_gcn"):
        read_file("cora")


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import distgnn", "torch ray omegaconf numpy"),
        ("import distgnn.ops", "ray omegaconf"),
        ("import distgnn.cluster.actors", "torch omegaconf pyarrow"),
        ("from distgnn import Loader, sampling, train", "torch ray"),
        (
            "import distgnn; distgnn.train('demo', ['cluster.mode=local', 'run.max_steps=1'])",
            "ray torch._dynamo torchmetrics",
        ),
    ],
)
def test_a_process_imports_only_what_it_needs(code, absent, tmp_path):
    check = f"{code}; import sys; print([name for name in {absent.split()} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", check], text=True, cwd=tmp_path).strip() == "[]"


def test_a_checkout_without_its_compiled_part_says_what_to_do():
    result = subprocess.run([sys.executable, "-S", "-c", "import distgnn"], cwd=ROOT, capture_output=True, text=True)
    assert "make install" in result.stderr
