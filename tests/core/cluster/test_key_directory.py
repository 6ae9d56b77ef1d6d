from datetime import date, datetime
from decimal import Decimal
from math import nan

import numpy as np
import pytest

from thsub_engine import Table
from thsub_engine._core.cluster.key_directory import KeyDirectory, comparable_values


@pytest.mark.parametrize(
    "keys",
    [
        np.arange(0, 2**40, 2**28),
        [f"host-{i}" for i in range(4096)],
        [(i // 64, i % 64) for i in range(4096)],
        np.arange(4096).astype("datetime64[D]"),
    ],
    ids=["numbers", "text", "tuples", "dates"],
)
def test_the_directory_spreads_keys_evenly_and_finds_them_again(keys):
    directory, table = KeyDirectory(("key",)), Table.from_columns({"key": keys})
    nodes, _ = directory.place(table, np.arange(4), may_move=False)
    assert len(directory) == 0
    assert np.bincount(nodes).min() > 900
    directory.record(table, nodes, None)
    assert directory.place(table, np.array([7]), may_move=False)[0].tolist() == nodes.tolist()
    assert directory.place(table, np.array([0]), may_move=True)[1] == np.flatnonzero(nodes).tolist()
    directory.leave(0)
    assert [directory.node_of(key) for key in table.tolist("key")] == [node or None for node in nodes.tolist()]


def test_keys_of_several_columns_are_spread_found_and_released():
    days = np.arange(64).astype("datetime64[D]")
    directory, table = (
        KeyDirectory(("day", "shop")),
        Table.from_columns({"day": days.repeat(64), "shop": [*range(64)] * 64}),
    )
    nodes, _ = directory.place(table, np.arange(4), may_move=False)
    assert np.bincount(nodes).min() > 900
    directory.record(table, nodes, None)
    assert directory.node_of((datetime(1970, 1, 2), 3.0)) == nodes[64 + 3]
    for node in range(4):
        directory.leave(node)
    assert len(directory) == 0


def test_values_are_comparable_across_tables_as_an_engine_groups_them():
    groups = [None, nan], [1, 1.0], [0.5, Decimal("0.5")], [date(2026, 1, 1), datetime(2026, 1, 1)], ["a", "a"]
    left, right = (comparable_values(Table.from_columns({"g": list(side)}), "g") for side in zip(*groups, strict=True))
    assert left == right
    assert len(set(left)) == len(groups)
