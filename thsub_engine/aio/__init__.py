"""An engine for asyncio: its slow calls run on a thread of their own, and its deltas can be read with `async for`.

Read `engine`, then `worker` (the thread), `watch` (one reader's deltas) and `ticker` (time passing without rows).
`_core/placement` decides which calls stay on the loop.
"""

from thsub_engine.aio.engine import AsyncEngine
from thsub_engine.aio.watch import Watch

__all__ = ["AsyncEngine", "Watch"]
