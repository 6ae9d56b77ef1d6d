from typing_extensions import disjoint_base

from thsub_engine._core.operators.dominance.operator import DominanceOperator

@disjoint_base
class DominatingOperator(DominanceOperator): ...
