"""Standing queries over rows that are born on many nodes. docs/internals/clusters.md explains the methods.

Read it in this order:

- `cluster`: the facade.
- `messages`: all that the coordinator and a node say to each other.
- `node/`: holds some of the rows, and answers the coordinator's requests.
- `coordinator/`: holds the queries and their answers, and decides when windows close.
- `protocols/`: the coordinator's five ways to answer top-k queries over all rows.
- `drivers/`: carry messages, in this process or over Ray.
- `bare_engine`, `rows`, `point_array`, `traffic`: helpers, most of them for both ends.

`spark/` stands apart: it answers queries on Spark, with no coordinator or node.
"""

from thsub_engine.distributed.cluster import Cluster
from thsub_engine.distributed.coordinator.session import NodeLostError
from thsub_engine.distributed.traffic import Traffic

__all__ = ["Cluster", "NodeLostError", "Traffic"]
