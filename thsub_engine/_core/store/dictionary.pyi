from typing import final

@final
class Dictionary:
    def __len__(self) -> int: ...
