"""Every example in the manual and in the commands' help is run, or is listed here with the reason why not."""

import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import torch

from distgnn.api.resolve import resolve_config
from distgnn.cli import commands, main
from distgnn.cluster import submit
from distgnn.config import parse_overrides
from tests import generated_shop
from tests.api.tables import accounts, write
from tests.support import ROOT, tiny_ogb

pytestmark = pytest.mark.usefixtures("in_tmp_path")

PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}

# tests/ops/test_docs.py and tests/test_recipes.py run the Python of these, and check what they give.
RUN_ELSEWHERE = {"ops.md", "models.md", "own-models.md", "migrating.md"}
# tests/api/test_guide.py runs the commands of this as they stand.
GUIDE = "guide.md"
# These need a download or a cluster, so only their options, config and keys are checked.
ONLY_CHECKED = r"python scripts/submit\.py |ray job submit |distgnn .*config=products_sage"
# These set up a shell or an environment, or are a suite or a benchmark. test_docs.py checks the targets and modules.
NOT_RUN = r"export |today=|curl |pip |micromamba |make |python -m (pytest|benchmarks)"

# An example's own settings come after these, and win.
SMALL = ["cluster.mode=local", "model.hidden=16", "train.epochs=1"]


def blocks(text, *languages):
    found = re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", text)
    return [block for language, block in found if language in languages]


def shell_lines(text):
    lines = "".join(blocks(text, "sh", "bash")).replace("\\\n", "").splitlines()
    return [line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


def run_or_check(line):
    words = shlex.split(line, comments=True)
    if re.match(ONLY_CHECKED, line):
        if words[1] == "scripts/submit.py":
            settings = submit._parser().parse_intermixed_args(words[2:]).settings
        else:
            settings = words[words.index("scripts/train.py") + 1 if words[0] == "ray" else 2 :]
        overrides = parse_overrides(settings)
        resolve_config(overrides.pop("config", None), overrides)
    else:
        assert words[0] == "distgnn", f"Neither run nor listed: {line}"
        words = [str(name) for word in words for name in (sorted(Path().glob(word)) if "*" in word else [word])]
        before = SMALL if words[1] == "train" else []
        after = ["nodes=1000", "edges=5000"] if words[1] == "generate" else []
        assert main([words[1], *before, *words[2:], *after]) == 0, line


def write_the_readers_files():
    """What the examples take for granted, under the names that they use."""
    nodes, edges = accounts(count=200)
    rng, ids = np.random.default_rng(0), nodes["id"]
    fraud = np.where(nodes["status"].to_numpy() == "fraud", "yes", "no")
    opened, sent = (np.datetime64("2024-01-01") + rng.integers(0, 366, len(table)) for table in (nodes, edges))
    columns = {"id": ids, "age": nodes["age"], "country": nodes["country"], "opened": opened, "is_fraud": fraud}
    transfers = edges.rename_columns(["from_account", "to_account", "amount"]).append_column("sent", pa.array(sent))
    for folder in (".", "new"):
        write(Path(folder), pa.table(columns), transfers)
    pairs = edges.select(["src", "dst"])
    listed = pa.table({"id": ids[5:9]})
    messages = pairs.append_column("time", pa.array(sent))
    users, items, stars = (rng.integers(1, most + 1, len(sent)) for most in (40, 20, 5))
    ratings = pa.table({"user_id": users, "item_id": items, "time": sent, "stars": stars})
    tables = {"follows": pairs, "pairs": pairs[:9], "ids": listed, "users": listed}
    tables["plays"] = ratings.select(["user_id", "item_id"])
    tables["triples"] = pa.table({"head": pairs["src"], "relation": stars, "tail": pairs["dst"]})
    for name, table in (tables | {"messages": messages, "ratings": ratings}).items():
        pyarrow.csv.write_csv(table, f"{name}.csv")
    generated_shop.write(Path("shop"), generated_shop.shop())
    tiny_ogb(Path("FOLDER"))
    Path("nightly.yaml").write_text("train: {epochs: 2}")


def train_the_readers_runs(*names):
    tables = ["data.nodes=accounts.csv", "data.edges=transfers.parquet", "data.label=is_fraud"]
    for name in names:
        assert main(["train", *tables, *SMALL, f"run.dir=runs/{name}"]) == 0


def write_a_generated_tolokers():
    """The arrays of the published file, which has ten splits."""
    rng = np.random.default_rng(0)
    features, split = rng.random((200, 10), np.float32), rng.integers(0, 3, (10, 200))
    masks = {f"{name}_masks": split == i for i, name in enumerate(["train", "val", "test"])}
    labels, edges = (features[:, 0] > 0.7).astype(np.int64), rng.integers(0, 200, (900, 2))
    np.savez("tolokers.npz", node_features=features, node_labels=labels, edges=edges, **masks)


def generated_planetoid(root, name, transform):
    from torch_geometric.data import Data

    rng, nodes = torch.Generator().manual_seed(0), torch.arange(90)
    masks = {f"{name}_mask": nodes // 30 == i for i, name in enumerate(["train", "val", "test"])}
    x, edges = torch.rand(90, 8, generator=rng), torch.randint(90, (2, 300), generator=rng)
    return [transform(Data(x, edges, y=nodes % 3, **masks))]


def python_to_run(page):
    return [] if page in RUN_ELSEWHERE else blocks(PAGES[page], "python")


def commands_to_run(page):
    return [line for line in shell_lines(PAGES[page]) if page != GUIDE and not re.match(NOT_RUN, line)]


@pytest.mark.parametrize("page", [page for page in PAGES if python_to_run(page) or commands_to_run(page)])
def test_a_pages_examples_run(page, monkeypatch, capsys):
    write_the_readers_files()
    train_the_readers_runs(*{"predict.md": ["a"], "results.md": ["a", "b"]}.get(page, []))
    if page == "scoring.md":
        assert main(["train", "data.tables=shop", "data.target=churn", *SMALL, "run.dir=runs/churn"]) == 0
    if page == "data.md":
        monkeypatch.setattr(pytest.importorskip("torch_geometric.datasets"), "Planetoid", generated_planetoid)
        write_a_generated_tolokers()
    for example in python_to_run(page):
        capsys.readouterr()
        exec(compile(example, page, "exec"), {})
        if "print(" in example:
            assert capsys.readouterr().out
    for line in commands_to_run(page):
        run_or_check(line)


@pytest.mark.parametrize("command", commands.ALL, ids=lambda command: command.__name__)
def test_the_examples_in_a_commands_help_run(command, capsys):
    with pytest.raises(SystemExit):
        main([command.__name__, "--help"])
    examples = re.findall(r"(?m)^distgnn .*", capsys.readouterr().out)
    assert examples
    write_the_readers_files()
    train_the_readers_runs(*{"train": ["a"], "predict": ["a"], "report": ["a", "b"]}.get(command.__name__, []))
    for line in examples:
        run_or_check(line)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("distgnn train config=demo train.epoch=1", "train.epoch=1"),
        ("distgnn train config=products_sage train.epoch=1", "not a config key"),
        ("python scripts/submit.py config=absent", "neither a file"),
        ("python new_script.py", "Neither run nor listed"),
    ],
)
def test_a_wrong_example_is_caught(line, error):
    with pytest.raises(Exception, match=error):
        run_or_check(line)
