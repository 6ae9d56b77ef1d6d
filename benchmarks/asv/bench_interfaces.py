"""The engine's side of each workload."""

from benchmarks.workloads import WORKLOADS


class Interfaces:
    params = (list(WORKLOADS),)
    param_names = ("job",)

    def setup(self, job):
        make, _, sizes = WORKLOADS[job]
        self.ours, _ = make(min(sizes[-1], 100_000))

    def time_job(self, job):
        self.ours()


def timeraw_import():
    return "import thsub_engine", "import numpy"
