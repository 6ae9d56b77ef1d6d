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


CAPPED = """
import itertools, resource
from collections import UserDict
import numpy as np, pytest
from thsub_engine import Engine, LimitError, Match, Skyband, Skyline, TopK, TopKDominating

size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**28, size + 2**28))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

class Countless(UserDict):
    def __len__(self):
        return 10**7 + 1

for too_much in [
    lambda: Engine(max_rows=10**5).push(itertools.repeat({"x": 1})),
    lambda: Engine().push({"x": np.broadcast_to(1.0, 10**10)}),
    lambda: Engine().push({f"c{i}": 1} for i in itertools.count()),
    lambda: Engine(max_rows=10**10),
    lambda: Engine().subscribe_many(Countless(q=Match())),
    lambda: Skyline(min=(f"c{i}" for i in itertools.count())),
    lambda: TopK(10**12, max="x"),
]:
    pytest.raises(LimitError, too_much)

engine = Engine()
engine.subscribe_many({kind.__name__: kind(10**9, min=["x"]) for kind in (TopK, Skyband, TopKDominating)})
assert len(engine.push({"x": np.arange(1000)}).table) == 3000
with pytest.raises(MemoryError):
    engine.push({"x": np.broadcast_to(1.0, 9 * 10**7)})
print(len(engine.push_one({"x": -1})))
"""


@on_linux
@pytest.mark.memory
def test_limits_refuse_at_once_under_a_cap_on_memory_and_time():
    assert output_of("-c", CAPPED) == "3\n"
