"""Serve saved searches on this machine only. There are no accounts.

python -m examples.saved_search --demo
"""

import argparse
import asyncio
import random
import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import uvicorn

from thsub_engine import ThsubError

from .marketplace import OSLO, Marketplace, open_marketplace
from .web import make_app

TAGS = ["wifi", "pool", "sauna", "pets"]


class Server(uvicorn.Server):
    def __init__(self, market: Marketplace) -> None:
        super().__init__(uvicorn.Config(make_app(market), log_level="warning", timeout_graceful_shutdown=5))
        self.market = market

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self.market.end_watches()  # or each open page would hold the server up
        await super().shutdown(sockets)


def invented_listing(number: int) -> dict[str, object]:
    """The same room in the same place each time, at a new price."""
    room = random.Random(number)
    north, east, rating = room.uniform(-1, 1), room.uniform(-1, 1), round(room.uniform(2, 5), 1)
    return {
        "id": f"demo-{number}",
        "title": f"{room.choice(['Harbour', 'Garden', 'Old town', 'Station', 'Hill'])} room {number}",
        "lat": OSLO[0] + 0.04 * north,
        "lon": OSLO[1] + 0.08 * east,
        "tags": room.sample(TAGS, room.randint(1, 3)),
        "rating": rating,
        "price": round((2.2 - abs(north) - abs(east)) ** 2 * 9 * rating * random.uniform(0.8, 1.3)) + 20,
        "gone": random.random() < 0.05,
        "ends": datetime.now(UTC) + timedelta(seconds=random.uniform(10, 120)),
    }


async def post_invented_listings(market: Marketplace) -> None:
    numbers = list(range(200))
    while True:
        await market.post([invented_listing(number) for number in numbers])
        await asyncio.sleep(1)
        numbers = random.sample(range(200), 10)


async def serve(folder: Path, listener: socket.socket, demo: bool) -> None:
    async with open_marketplace(folder) as market:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
        jobs = [market.live.run_ticker(), market.send_notifications(), market.forget_old_versions()]
        if demo:
            jobs.append(post_invented_listings(market))
        async with asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(job) for job in jobs]
            await Server(market).serve([listener])
            for task in background:
                task.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--state", type=Path, default=Path("searches"), help="the folder to start from and keep")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    parser.add_argument("--demo", action="store_true", help="post invented listings every second")
    options = parser.parse_args()
    try:
        with suppress(KeyboardInterrupt), socket.create_server(("127.0.0.1", options.port)) as listener:
            asyncio.run(serve(options.state, listener, options.demo))
    except (ThsubError, OSError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
