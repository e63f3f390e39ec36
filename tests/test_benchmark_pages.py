import importlib.util

import pytest

from benchmarks import headline, pages, ranges

PAGE = "a\n<!-- benchmarks.hosts delay -->\nold\n<!-- end -->\n<!-- benchmarks.step; 3 runs -->\nkept\n<!-- end -->\n"


def test_a_table_is_replaced_and_the_rest_of_its_page_stays(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    first, second = pages.slots(tmp_path)
    first.write("| A | B |\n| x | 2× |\n")
    assert (tmp_path / "page.md").read_text() == PAGE.replace("old\n", "\n| A | B |\n| x | 2× |\n\n")
    assert (first.name, first.rows()["x"], second.read()) == ("hosts", ["2×"], "kept")
    assert (first.runs, second.runs, second.command) == (1, 3, "benchmarks.step")


def test_runs_merge_into_ranges():
    runs = ["| LABOR-0 | 9.5 ms | DGL 1,100 ms, 4.0× |", "| LABOR-0 | 10.2 ms | DGL 900 ms, 4.0× |"]
    assert ranges.merge(runs) == "| LABOR-0 | 9.5–10.2 ms | DGL 900–1,100 ms, 4.0× |\n"
    merged = ranges.merge([*runs, "| LABOR-0 | 9.9 ms | PyG 800 ms, 3.5× |"])
    assert merged == "| LABOR-0 | 9.5–10.2 ms | DGL 900–1,100 ms, 4.0× or PyG 800 ms, 3.5× |\n"
    assert ranges.gains(merged) == (3.5, 4.0)


def test_a_table_without_its_end_swallows_no_text(tmp_path):
    (tmp_path / "page.md").write_text(damaged := PAGE.replace("<!-- end -->\n", "", 1))
    with pytest.raises(ValueError, match=r"page\.md needs"):
        pages.slots(tmp_path)[0].write("new")
    assert (tmp_path / "page.md").read_text() == damaged


@pytest.mark.parametrize("slot", pages.slots(), ids=lambda slot: slot.command)
def test_each_table_of_the_docs_is_filled_by_a_benchmark_that_exists(slot):
    assert importlib.util.find_spec(f"benchmarks.{slot.name}")
    assert len(slot.rows()) > 2


def test_the_readme_repeats_the_figures_of_the_docs():
    assert headline.README.read() == headline.text().strip(), headline.__doc__
    chart = (pages.ROOT / headline.CHART).read_text()
    assert all(f">{headline.label(gain)}<" in chart for line in headline.lines() for gain in line.gains if gain)
