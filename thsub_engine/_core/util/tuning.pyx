"""One switch that shrinks every block size and cut-off, so that small test inputs reach the deep paths."""


def shrink(bint on):
    """Set the switch. It must not change while an engine or index is in use."""
    global shrunk
    shrunk = on
