from graphlib import TopologicalSorter

import grimp
import pytest

from cohortveil.data import engine
from cohortveil.data.engine import polars


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("cohortveil")
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 200


def test_both_engines_have_every_operation():
    pytest.importorskip("pyspark")
    from cohortveil.data.engine import spark

    operations = {name for name, it in vars(engine).items() if hasattr(it, "__wrapped__")}
    assert len(operations) > 10
    assert operations <= vars(polars).keys() & vars(spark).keys()
