"""The Redis recipe, against a server of its own on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import pytest

from thsub_engine import Engine

redis = pytest.importorskip("redis")
ROOT = Path(__file__).parents[2]


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    deadline = time.monotonic() + 60
    while True:
        with suppress(redis.ConnectionError, FileNotFoundError):
            if condition():
                return
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def url(tmp_path):
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install redis-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = tmp_path / "redis.log"
    options = "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", tmp_path, "--logfile", log
    with running("redis-server", *options) as server:
        wait_until(lambda: "Ready to accept connections" in log.read_text(), server)
        yield f"redis://127.0.0.1:{port}"


def test_each_entry_counts_once_and_each_change_is_sent_once_despite_kills(url, tmp_path):
    random, totals = Random(1), Counter()
    command = sys.executable, ROOT / "examples" / "redis_stream.py", url, tmp_path / "scores"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}

    def score(player, points):
        totals[player] += points
        return client.xadd("points", {"player": player, "points": points})

    def score_until(length):
        score(f"player {random.randrange(30)}", random.randrange(1, 50))
        return client.xlen("board") >= length

    with redis.Redis.from_url(url, decode_responses=True, protocol=2) as client:
        client.xadd("points", {"player": "cheat", "points": "lots"})
        for _ in range(3):
            with running(*command, env=environment) as follower:
                wait_until(lambda length=client.xlen("board") + 10: score_until(length), follower)  # noqa: B008
        last = score("winner", 10**9)
        with running(*command, env=environment) as follower:
            wait_until(lambda: "winner" in str(client.xrevrange("board", count=1)), follower)
        sent = client.xrange("board")

    assert [entry_id for entry_id, _ in sent] == [f"{number}-0" for number in range(1, len(sent) + 1)]
    board = {}
    for _, fields in sent:
        for row in json.loads(fields["removed"]):
            assert board.pop(row["player"]) == row["points"]
        board |= {row["player"]: row["points"] for row in json.loads(fields["added"])}
    assert board == dict(sorted(totals.items(), key=lambda item: (-item[1], item[0]))[:10])
    with Engine.open(tmp_path / "scores") as engine:
        assert ({row["player"]: row["points"] for row in engine.rows()}, engine.meta) == (totals, last)
