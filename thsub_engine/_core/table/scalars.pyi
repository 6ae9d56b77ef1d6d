NUMBERS: int
INSTANTS: int
ZONED_INSTANTS: int
DURATIONS: int
TEXTS: int
OTHERS: int
UNHASHABLES: int
FLOAT32S: int
FLOAT16S: int
TUPLES: int
BEGAN_WITH_NUMBER: int
BEGAN_WITH_TEXT: int

def measure(value: object, iso_text: bool = False) -> tuple[int, int | float | None]: ...
