"""Jobs done through each of the engine's interfaces, and the same jobs as a user would otherwise write them.

Each workload takes a number of rows, and returns two functions that do the job and give the same answer.
"""

from benchmarks.workloads import clusters, command, crossed, pushing, reading, service
from benchmarks.workloads.common import WORKLOADS

__all__ = ["WORKLOADS", "clusters", "command", "crossed", "pushing", "reading", "service"]
