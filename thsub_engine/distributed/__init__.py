"""Standing queries over rows that are born on many nodes."""

from thsub_engine.distributed.cluster import Cluster
from thsub_engine.distributed.session import NodeLostError
from thsub_engine.distributed.traffic import Traffic

__all__ = ["Cluster", "NodeLostError", "Traffic"]
