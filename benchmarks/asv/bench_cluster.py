"""A small run of the THSUB paper's workload: its time in one process, and its bytes."""

from benchmarks.papers.subscription_workload import Setting, run

SETTING = Setting(nodes=30, queries=100, events=1000)


class Protocols:
    params = ("cuts", "thsub")
    param_names = ("protocol",)
    number = 1
    warmup_time = 0

    def time_workload(self, protocol):
        run(SETTING, protocol)

    def track_bytes(self, protocol):
        return run(SETTING, protocol)["bytes"]

    track_bytes.unit = "bytes"
