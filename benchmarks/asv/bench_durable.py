"""An engine in a folder: logging, compacting and reopening."""

import tempfile

from benchmarks.workloads.common import WEIGHTS, as_dicts, listings
from thsub_engine import Engine, TopK


class Durable:
    def setup(self):
        self.folder, self.columns = tempfile.TemporaryDirectory(), listings(20_000)
        self.rows = as_dicts(self.columns)[:1000]
        self.engine = Engine.open(f"{self.folder.name}/open", key="id", sync=False)
        self.engine.subscribe("q", TopK(10, WEIGHTS))
        with Engine.open(f"{self.folder.name}/closed", key="id", sync=False) as engine:
            engine.push(self.columns)
            engine.subscribe("q", TopK(10, WEIGHTS))
            for row in self.rows:
                engine.push_one(row)

    def teardown(self):
        self.engine.close()
        self.folder.cleanup()

    def time_single_rows(self):
        for row in self.rows:
            self.engine.push_one(row)

    def time_a_batch_and_its_compaction(self):
        self.engine.push(self.columns)
        self.engine._journal.wait_for_compaction()

    def time_reopening(self):
        Engine.open(f"{self.folder.name}/closed", sync=False).close()
