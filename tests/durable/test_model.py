"""A durable engine against the brute-force model, with reopenings and compactions between its calls."""

import os
import shutil
from itertools import count
from random import Random

import pytest

from tests.durable.story import Twin, compacting_often, create, make_call, state, told
from tests.support import machine
from tests.support.inputs import SMALL
from thsub_engine import Engine, Match, Skyline, TopK

STREAMS = int(os.environ.get("THSUB_DURABLE_STREAMS", 10))


class DurableMachine(machine.Machine):
    folders = None

    def __init__(self, *arguments):
        super().__init__(*arguments)
        settings, self.folder = self.whole._snapshot(None), next(self.folders)
        given = {"key": settings.key, "columns": settings.columns, **settings.options}
        self.whole = Engine.open(self.folder, settings.window, sync=False, keep_changes=True, **given)

    def run(self):
        try:
            return super().run()
        finally:
            self.whole.close()

    def save_and_load(self):
        """Go on with a copy of the folder, as a kill would leave it."""
        self.whole._journal.wait_for_compaction()
        if pending := self.whole.pending():
            self.whole.confirm(self.random.choice(pending).number)
            self.whole._journal.wait_for_compaction()
        old, self.folder = self.whole, shutil.copytree(self.folder, next(self.folders))
        old.close()
        self.whole = Engine.open(self.folder, sync=False)
        machine.same(described(self.whole), described(old))


def table_of(changes):
    """After loading, an engine whose sums have all been unsubscribed no longer has the empty column `value`."""
    has_sum = any("value" in delta.added.columns for delta in changes)
    return changes.table.select([name for name in changes.table.columns if has_sum or name != "value"])


def described(engine):
    stats = engine.stats()
    counts = stats.pushed, stats.held, stats.late, stats.skipped, stats.dominance_tests
    return counts, [(changes.number, changes, table_of(changes)) for changes in engine.pending()], list(engine.queries)


@pytest.mark.parametrize("least_bytes", [500, 1 << 20], ids=["compacted", "replayed"])
def test_both_laws_hold_across_reopenings(tmp_path, monkeypatch, least_bytes):
    monkeypatch.setattr(machine, "Machine", DurableMachine)
    monkeypatch.setattr(DurableMachine, "folders", (tmp_path / str(number) for number in count()))
    with compacting_often(least_bytes):
        assert sum(machine.play(Random(least_bytes + seed), SMALL)["save_and_load"] for seed in range(STREAMS)) > 3


@pytest.mark.parametrize("least_bytes", [1500, 1 << 20], ids=["compacted", "replayed"])
@pytest.mark.parametrize("seed", [2, 3], ids=["plain queries", "groups, distances, lists and paths"])
@pytest.mark.usefixtures("any_blocks")
def test_a_change_feed_goes_on_as_if_it_had_never_been_closed(tmp_path, least_bytes, seed):
    twin = Twin()
    with compacting_often(least_bytes):
        for start in range(0, 125, 25):
            with create(tmp_path, sync=False) as engine:
                assert state(engine) == state(twin)
                for step in range(start, start + 25):
                    assert told(make_call(engine, step, seed)) == told(make_call(twin, step, seed))
    assert min(state(twin)["counts"]) > 0


@pytest.mark.parametrize(
    "remove", [lambda engine: engine.unsubscribe("q"), lambda engine: engine.subscribe("q", Match({}))]
)
def test_a_row_that_a_removed_query_skipped_is_not_counted_again_after_reopening(tmp_path, remove):
    with Engine.open(tmp_path, sync=False) as engine:
        for _ in range(2):
            engine.subscribe("q", TopK(1, max="x"))
            engine.push([{"x": 1, "y": None}, {"x": None, "y": 1}])
            remove(engine)
    with Engine.open(tmp_path, sync=False) as engine:
        engine.subscribe("q", TopK(1, max="x"))
        assert engine.stats().skipped == 2
        engine.subscribe("q", Skyline(min=["x", "y"]))
        assert engine.stats().skipped == 4
