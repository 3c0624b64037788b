"""No module imports itself, directly or through others. import-linter checks the layers between packages."""

import tomllib
from graphlib import TopologicalSorter

import grimp

from tests.support.paths import ROOT


def test_modules_have_a_topological_order():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["root_packages"]
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    # On a cycle this raises CycleError, which lists its modules.
    order = list(TopologicalSorter(imports).static_order())

    assert order.index("callup_contracts.policy") < order.index("callup_router.rules")
