"""Keep a leaderboard from a Redis stream, counting each entry once however often this program is killed.

Each entry of the stream `points` has the fields `player` and `points`. Changes of the top ten go to the stream `board`.

    python examples/redis_stream.py redis://127.0.0.1:6379 scores/
"""

import argparse
import json
import sys

import redis

from thsub_engine import Changes, Desc, Engine, Leaderboard

INPUT, OUTPUT = "points", "board"
BOARD = Leaderboard(10, order_by=[Desc("points"), "player"])


def take_entries(engine: Engine, client: redis.Redis) -> None:
    """Wait for the entries after the engine's offset, and store them together with the new offset."""
    for _, entries in client.xread({INPUT: engine.meta or "0-0"}, count=1000, block=1000):
        rows = []
        for entry_id, fields in entries:
            try:
                rows.append({"player": fields["player"], "points": int(fields["points"])})
            except (KeyError, ValueError):
                print(f"skipping entry {entry_id}: {fields!r}", file=sys.stderr)
        engine.update(rows, add="points", meta=entries[-1][0])


def publish(changes: Changes, client: redis.Redis) -> None:
    """Add changes to the output under their number. Redis refuses a number that it has had, so none is sent twice."""
    (delta,) = changes
    fields = {"removed": json.dumps(list(delta.removed)), "added": json.dumps(list(delta.added))}
    try:
        client.xadd(OUTPUT, fields, id=f"{changes.number}-0")
    except redis.ResponseError as error:
        if "equal or smaller" not in str(error):
            raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="of the Redis server")
    parser.add_argument("folder", help="for the engine's files")
    options = parser.parse_args()
    client = redis.Redis.from_url(options.url, decode_responses=True, encoding_errors="replace", protocol=2)
    with Engine.open(options.folder, key="player", columns=["player", "points"], keep_changes=True) as engine:
        if "board" not in engine.queries:
            engine.subscribe("board", BOARD)
        while True:
            for changes in engine.pending():
                publish(changes, client)
                engine.confirm(changes.number)
            take_entries(engine, client)


if __name__ == "__main__":
    main()
