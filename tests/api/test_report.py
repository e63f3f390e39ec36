import json
from html.parser import HTMLParser

import pytest
import yaml

from distgnn.cli.report import report
from distgnn.errors import ConfigError

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ATTACK = "</title></svg><script>alert(1)</script>\"' onload='x"


class Page(HTMLParser):
    """`rows` has each table row's texts."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.rows = [], [], [[]]
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_endtag(self, tag):
        self.rows += [[]] if tag in ("tr", "h2", "figcaption", "summary") else []

    def handle_data(self, data):
        self.texts.append(data)
        self.rows[-1].append(data)


def write_run(folder, config, steps=6, metric="rmse", **files):
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    records = [{"step": step, "epoch": (step + 1) // 2, "loss": 1 / step} for step in range(1, steps + 1)]
    records += [{"step": 2 * e, "epoch": e, "valid": {metric: x}} for e, x in enumerate([3, 1, 2][: steps // 2], 1)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records) + '{"step": 7, "ep')
    for name, content in files.items():
        (folder / (f"{name}.jsonl" if name == "timings" else f"{name}.json")).write_text(json.dumps(content))


def test_finished_unfinished_and_older_runs_are_compared(tmp_path):
    result = {"valid": {"rmse": 0.9}, "test": {"rmse": 1.25}, "best_epoch": 2, "step": 6}
    timings = {"step": 2, "epoch": 1, "seconds": 1, "stages": {"fetch": 0.09, "wait": 0.07, "compute": 0.02}}
    config = {"train": {"epochs": 3}, "optim": {"lr": 0.1}, "data": {"mirror": "http://me:secret@localhost/x"}}
    write_run(tmp_path / "a" / "run", config, result=result, timings=timings)
    write_run(tmp_path / "b" / "run", {"train": {"epochs": 3}}, steps=5000)
    write_run(tmp_path / "c" / "run", {"train": {"epochs": 3}}, steps=0)
    report(["run=a/run,b/run", "c/run", "out=pages/all.html"])

    page = Page(tmp_path / "pages" / "all.html")
    assert ["a/run", "0.9000", "1.2500", "http://...@localhost/x", "0.1", "finished", "3 of 3", "6", "2"] in page.rows
    assert ["b/run", "1.0000", "null", "0.003", "unfinished", "2500 of 3", "5,000", "2"] in page.rows
    assert [row[0] for row in page.rows if len(row) == 4 and "." in row[0]] == ["data.mirror", "optim.lr"]
    assert ["optim.lr", "0.1", "0.003", "0.003"] in page.rows
    assert "A step takes 90 ms. The bottleneck is fetch" in "".join(page.texts)
    assert "secret" not in "".join(page.texts)
    assert [len(attrs["points"].split()) for tag, attrs in page.tags if tag == "polyline"] == [6, 239, 3, 3, 1]


def test_users_text_stays_text_and_the_page_refers_to_nothing(tmp_path):
    classes = [{"class": ATTACK, "precision": 0.5, "recall": 0.25, "f1": 1 / 3, "support": 1200}]
    folder, config = tmp_path / '<img src="x">,1', {"data": {"path": ATTACK, "cache": "${oc.env:HOME}"}, ATTACK: 1}
    write_run(folder, config, metric=ATTACK, result={"test": {ATTACK: 1}}, details={"test": {"classes": classes}})
    report([f"run={folder}"])

    page = Page(tmp_path / "report.html")
    assert [ATTACK, "1,200", "0.500", "0.250", "0.333"] in page.rows
    assert all(row in page.rows for row in (["data.path", ATTACK], ["data.cache", "${oc.env:HOME}"]))
    assert not {"script", "img", "link"} & {tag for tag, _ in page.tags}
    assert not {"src", "href", "onload"} & {name for _, attrs in page.tags for name in attrs}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "Say which runs"),
        (["run=missing"], "missing.* does not exist"),
        (["~no-such-user", "out=~no-such-user.html"], "does not exist"),
        (["."], "has no config.yaml"),
        (["ran=a"], "not a setting"),
        (["a", "out=a/config.yaml"], "ends in .html"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        report(settings)


@pytest.mark.parametrize(("metric", "order"), [("auroc", "bac"), ("mae", "cab")])
def test_runs_are_listed_best_first_by_validation_beside_the_keys_that_differ(tmp_path, metric, order):
    scores = {"a": (0.7, 0.9, 1), "b": (0.8, 0.1, 2), "c": (0.6, 0.5, 3)}
    for name, (valid, test, seed) in scores.items():
        result = {"valid": {metric: valid}, "test": {metric: test}}
        write_run(tmp_path / name, {"seed": seed}, metric=metric, result=result)
    write_run(tmp_path / "new", {"seed": 4}, steps=0)
    report(["new", "a", "b", "c"])
    rows = Page(tmp_path / "report.html").rows
    start = [row[:4] for row in rows].index(["Run", f"valid {metric}", f"test {metric}", "seed"]) + 1
    assert [(row[0], row[3]) for row in rows[start : start + 3]] == [(name, str(scores[name][2])) for name in order]
    assert rows[start + 3][:2] == ["new", "4"]
