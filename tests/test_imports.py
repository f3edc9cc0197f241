import graphlib

import grimp


def test_no_import_circle_passes_through_a_package_itself():
    """import-linter compares siblings, so it misses a module that imports the `__init__.py` which imports it."""
    graph = grimp.build_graph("harness", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("harness.ops.op") < order.index("harness.ops")
