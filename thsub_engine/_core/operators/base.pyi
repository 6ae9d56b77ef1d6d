from typing_extensions import disjoint_base

@disjoint_base
class Inputs: ...

@disjoint_base
class Operator:
    def __init__(self, inputs: Inputs) -> None: ...
    @property
    def groups(self) -> int: ...
