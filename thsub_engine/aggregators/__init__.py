"""Plans how to keep a `BoundedSum` over a network of aggregators with few messages, and simulates those plans.

After Kumar and Sailaja, "Execution Planning for Continuous Queries over Dissemination Network of Data Aggregator".
Read `descriptions` and `series` (the inputs), `costs` (the cost model), `assignment` (which aggregator gets each item),
`network` (the simulation), `candidates` (choosing among plans), and then `plans` and `reports` (the public objects).
"""

from thsub_engine.aggregators.descriptions import Aggregator, SubQuery
from thsub_engine.aggregators.plans import Plan, RunningPlan, plan
from thsub_engine.aggregators.reports import Outcome
from thsub_engine.aggregators.series import cancellation, sumdiff

__all__ = ["Aggregator", "Outcome", "Plan", "RunningPlan", "SubQuery", "cancellation", "plan", "sumdiff"]
