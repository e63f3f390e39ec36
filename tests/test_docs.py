import re

import pytest

from docs import write_config_tables
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_table_of_keys_is_that_of_the_dataclasses():
    assert write_config_tables.PAGE.read_text() == write_config_tables.page(), write_config_tables.__doc__


@pytest.mark.parametrize("page", ["training.md", "sampling.md"])
def test_examples_run_and_print(page, in_tmp_path, capsys):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
        assert capsys.readouterr().out


def test_links_between_pages_lead_somewhere():
    prose = {page: re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text()) for page in PAGES}
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", prose[page])]
    assert len(links) > 10
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
