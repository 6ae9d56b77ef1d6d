"""An engine for asyncio: its calls run on a thread of their own, and its deltas can be read with `async for`."""

from thsub_engine.aio.engine import AsyncEngine
from thsub_engine.aio.watch import Watch

__all__ = ["AsyncEngine", "Watch"]
