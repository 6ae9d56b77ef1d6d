from typing import final

@final
class Codebook:
    def __len__(self) -> int: ...
