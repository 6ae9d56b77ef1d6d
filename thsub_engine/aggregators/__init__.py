"""Plans that keep a `BoundedSum` over a network of aggregators with few messages.

After Kumar and Sailaja, "Execution Planning for Continuous Queries over Dissemination Network of Data Aggregator".
"""

from thsub_engine.aggregators.descriptions import Aggregator, SubQuery
from thsub_engine.aggregators.outcome import Outcome
from thsub_engine.aggregators.plans import Plan, RunningPlan, plan
from thsub_engine.aggregators.series import cancellation, sumdiff

__all__ = ["Aggregator", "Outcome", "Plan", "RunningPlan", "SubQuery", "cancellation", "plan", "sumdiff"]
