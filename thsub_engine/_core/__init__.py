"""The compiled core. It imports nothing from the rest of the package.

Read `types.pxd`, and then `pipeline`, which takes a row through the folders in this order:

    table/ -> store/ -> window/ -> routing/ -> operators/ -> output/

`answers`, `snapshot`, `inspection` and `invariants` read a pipeline between calls, and `shrinking` rebuilds one.
`pareto/` and `intervals/` are kernels that also stand alone; `cluster/` and `csv/` serve the cluster and the command.
See docs/internals/architecture.md.
"""

from thsub_engine._core.util.instruction_set import prefer_avx2

prefer_avx2(__name__)
