import ast
import re
from graphlib import TopologicalSorter

import grimp

from tests.support import ROOT


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count, and so do those that are only for annotations."""
    graph = grimp.build_graph("distgnn", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports["distgnn"] = set()  # it loads the public names at first use, and others import `_native` from it
    assert "distgnn.cluster.ray_cluster" in imports["distgnn.cluster.this_host"]  # which imports it in a function
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # it raises with any circle's modules


def test_one_module_has_all_imports_of_rays_private_names():
    def imported(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)

    files = (ROOT / "distgnn").rglob("*.py")
    users = [path.name for path in files if any(re.match(r"ray\b.*\._", name) for name in imported(path))]
    assert users == ["ray_internals.py"]
