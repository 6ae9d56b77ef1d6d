"""The operator for `BoundedSum`. Read `docs/internals/sums.md`, then `exact_sum`, then `operator`."""
