"""`Engine.open`: an engine in a folder, with a log of its calls and a checkpoint.

`docs/internals/durable-log.md` gives the format and the rules. Read `engine` (the calls), `journal` (an open folder),
`recovery` (reading it) and `compaction` (the next checkpoint). Under those are `folder`, `frames` and `records`.
"""

from thsub_engine.durable.engine import DurableEngine

__all__ = ["DurableEngine"]
