"""The compiled core. It imports nothing from the rest of the package.

Read `types.pxd`, and then `pipeline`, which takes a row through the folders in this order:

    table/ -> store/ -> window/ -> routing/ -> operators/ -> output/

`answers`, `snapshot`, `inspection` and `invariants` read a pipeline between calls, and `shrinking` rebuilds one.
`pareto/` and `intervals/` are kernels that also stand alone; `cluster/` and `csv/` serve the cluster and the command.
See docs/internals/architecture.md.
"""

try:
    from thsub_engine._core.util.instruction_set import prefer_avx2
except ModuleNotFoundError as error:
    raise ImportError(
        f"the core in {__path__[0]} is not compiled for this Python. If that is the source folder, it hides the "
        "installed package: start Python elsewhere, or compile in place with `pip install -e .`"
    ) from error

prefer_avx2(__name__)
