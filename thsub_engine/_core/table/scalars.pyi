NUMBERS: int
INSTANTS: int
ZONED_INSTANTS: int
DURATIONS: int
TEXTS: int
OTHERS: int
UNHASHABLES: int

def measure(value: object, iso_text: bool = False) -> tuple[int, int | float | None]: ...
