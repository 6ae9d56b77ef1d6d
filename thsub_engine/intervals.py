"""An index of intervals that stands alone, on the structure that serves `where=`."""

from thsub_engine._core.stabbing.interval_index import IntervalIndex

__all__ = ["IntervalIndex"]
