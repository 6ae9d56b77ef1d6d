"""The parts of the shared top-k operator in `topk.pyx`."""
