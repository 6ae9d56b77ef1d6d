"""What the package costs to import and to keep running."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def output_of(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout


def test_importing_loads_no_optional_package_and_no_leaf():
    loaded = set(output_of("-c", "import sys, thsub_engine; print(*sys.modules)").split())
    optional = {"pandas", "polars", "pyarrow", "narwhals", "scipy", "matplotlib", "rich", "ray", "pyspark", "asyncio"}
    leaves = {f"thsub_engine.{name}" for name in ("cli", "aio", "plot", "filters", "distributed", "aggregators")}
    assert "thsub_engine.engine" in loaded
    assert not loaded & (optional | leaves)


@on_linux
@pytest.mark.memory
@pytest.mark.parametrize("query", ["skyline", "top-k"])
def test_a_held_row_costs_at_most_48_bytes_beyond_its_columns(query):
    assert float(output_of("-m", "benchmarks.versus.memory", "row", "count", "none", query)) <= 48


@on_linux
@pytest.mark.memory
def test_memory_is_flat_over_100_turnovers():
    assert float(output_of("-m", "benchmarks.versus.memory", "growth")) < 1.1
