"""What the manual names exists. test_doc_examples.py runs its examples."""

import re

import pytest

from distgnn.cli import commands, main
from distgnn.config import Config, all_keys
from docs import write_config_tables
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONFIGS = sorted((ROOT / "configs").glob("*.yaml"))


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def mentions(pattern):
    found = {(page.name, name) for page in PAGES for name in re.findall(pattern, page.read_text())}
    assert found
    return sorted(found)


def test_the_table_of_keys_is_that_of_the_dataclasses():
    assert write_config_tables.PAGE.read_text() == write_config_tables.page(), write_config_tables.__doc__


def test_the_keys_command_lists_every_key_or_those_asked_for(capsys):
    def listed(*names):
        assert main(["keys", *names]) == 0
        return re.findall(r"(?m)^(\S+)=.*\n    \S", capsys.readouterr().out)

    assert set(listed()) >= set(all_keys(Config))
    assert listed("eval", "gpu.cache") == ["eval.metric", "eval.every", "eval.fanouts", "eval.sample", "gpu.cache"]
    assert main(["keys", "samplers"]) == 2
    assert "samplers is not a config key or section" in capsys.readouterr().err


def test_links_lead_to_files_and_headings():
    pattern = r"\]\((?!http)([^)#]*)#?([^)]*)\)"
    links = [(page, *link) for page in PAGES for link in re.findall(pattern, re.sub(r"(?s)`.*?`", "", prose(page)))]
    links += [(path, *link) for path in CONFIGS for link in re.findall(r"(docs/\w+\.md)#?([\w-]*)", path.read_text())]
    assert sum(bool(anchor) for _, _, anchor in links) > 10
    broken = []
    for page, file, anchor in links:
        target = (ROOT if page in CONFIGS else page.parent) / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((page.name, file, anchor))
    assert broken == []


def test_keys_in_the_text_exist():
    keys = list(all_keys(Config))
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    # Attributes of the Python objects that share a section's name, and PyG's.
    not_keys = {"data.x", "data.y", "data.edge_attr", "sampler.sample"}
    named = mentions(rf"`((?:{sections})\.[a-z_]+)[`=]")
    known = {".".join(key.split(".")[:2]) for key in keys} | not_keys
    assert [(page, key) for page, key in named if key not in known] == []


def test_modules_and_make_targets_in_the_text_exist():
    def exists(module):
        path = ROOT / module.replace(".", "/")
        return path.with_suffix(".py").exists() or (path / "__main__.py").exists()

    modules = mentions(r"python -m ((?:benchmarks|docs|tests)\b[\w.]*\w|benchmarks\b)")
    assert [(page, module) for page, module in modules if not exists(module)] == []
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert [(page, name) for page, name in mentions(r"(?m)(?:^|`)make ([\w-]+)") if name not in targets] == []


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_a_shipped_config_is_listed_and_says_where_its_data_comes_from(path):
    assert f"`{path.stem}`" in write_config_tables.PAGE.read_text()
    assert path.stem in re.findall(r"\w+", commands.train.__doc__)
    assert re.search(r"(?m)^#.*(downloaded|Needs no data|docs/data\.md#)", path.read_text())
