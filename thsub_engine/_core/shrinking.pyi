from collections.abc import Callable
from typing import Any

from thsub_engine._core.pipeline.pipeline import Pipeline

def shrink(planner: Any, new_pipeline: Callable[[], Pipeline]) -> None: ...
