from typing_extensions import disjoint_base

from thsub_engine._core.upkeep.operator import DominanceOperator

@disjoint_base
class DominatingOperator(DominanceOperator): ...
