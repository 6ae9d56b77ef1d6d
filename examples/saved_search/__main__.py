"""Serve saved searches on this machine only. There are no accounts.

python -m examples.saved_search --demo
"""

import argparse
import asyncio
import random
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn

from thsub_engine import CheckpointError

from .marketplace import Marketplace
from .web import make_app


class Server(uvicorn.Server):
    def __init__(self, market: Marketplace) -> None:
        super().__init__(uvicorn.Config(make_app(market), log_level="warning", timeout_graceful_shutdown=5))
        self.market = market

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self.market.end_watches()  # or each open page would hold the server up
        await super().shutdown(sockets)


def invented_listing(number: int) -> dict[str, object]:
    rating = round(random.uniform(2, 5), 1)
    return {
        "id": f"demo-{number}",
        "title": f"{['Harbour', 'Garden', 'Old town', 'Station', 'Hill'][number % 5]} room {number}",
        "city": ["Oslo", "Rome", "Lisbon"][number % 3],
        "price": round(10 + rating**3 * random.uniform(0.9, 2.5)),
        "rating": rating,
    }


async def post_invented_listings(market: Marketplace) -> None:
    numbers = list(range(60))
    while True:
        await market.post([invented_listing(number) for number in numbers])
        await asyncio.sleep(1)
        numbers = random.sample(range(60), 5)


async def serve(state: Path, port: int, demo: bool) -> None:
    market = Marketplace(state)
    listener = socket.create_server(("127.0.0.1", port))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
    async with market.live, asyncio.TaskGroup() as tasks:
        background = [tasks.create_task(market.live.run_ticker(every=0.1, grace=0))]
        if demo:
            background.append(tasks.create_task(post_invented_listings(market)))
        await Server(market).serve([listener])
        for task in background:
            task.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--state", type=Path, default=Path("searches.thsub"), help="the checkpoint to start from and keep"
    )
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    parser.add_argument("--demo", action="store_true", help="post invented listings every second")
    options = parser.parse_args()
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(serve(options.state, options.port, options.demo))
    except (CheckpointError, OSError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
