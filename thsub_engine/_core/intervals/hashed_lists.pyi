from typing import final

@final
class HashedLists:
    @property
    def nbytes(self) -> int: ...
    def check(self) -> None: ...
