"""The places in the docs that hold a benchmark's output.

One starts with a line such as `<!-- benchmarks.hosts delay -->`, which is the command, and ends with `<!-- end -->`.
With `<!-- benchmarks.step; 3 runs -->`, it holds the ranges over that many runs of the command.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
END = "<!-- end -->"


@dataclass(frozen=True)
class Slot:
    page: Path
    title: str

    @property
    def command(self) -> str:
        return self.title.partition(";")[0]

    @property
    def runs(self) -> int:
        found = re.search(r"; (\d+) runs$", self.title)
        return int(found[1]) if found else 1

    @property
    def name(self) -> str:
        return self.command.split()[0].removeprefix("benchmarks.")

    def read(self) -> str:
        return self._parts()[1].strip()

    def write(self, text: str) -> None:
        before, _, after = self._parts()
        self.page.write_text(f"{before}\n{text.strip()}\n\n{after}", encoding="utf-8")

    def rows(self) -> dict[str, list[str]]:
        """The cells of its tables' rows, by the first cell. Of two with the same, the earlier counts."""
        lines = [line.strip("| ").split(" | ") for line in self.read().splitlines() if line.startswith("| ")]
        return {cells[0]: cells[1:] for cells in reversed(lines)}

    def _parts(self) -> tuple[str, str, str]:
        before, start, rest = self.page.read_text(encoding="utf-8").partition(f"<!-- {self.title} -->\n")
        inside, end, after = rest.partition(END)
        if not end or "<!-- benchmarks." in inside:
            raise ValueError(f"{self.page} needs <!-- {self.title} --> and then {END}, each on a line of its own.")
        return before + start, inside, end + after


def slots(folder: Path = ROOT / "docs") -> list[Slot]:
    pattern = re.compile(r"(?m)^<!-- (benchmarks\..+) -->$")
    pages = sorted(folder.glob("*.md"))
    return [Slot(page, title) for page in pages for title in pattern.findall(page.read_text(encoding="utf-8"))]
