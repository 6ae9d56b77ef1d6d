"""The operator of `GroupBy`, which keeps each group's aggregates and lists the groups that queries must see again.

docs/internals/group-by.md gives the algorithm. Then read, in this order:

    records.pxd   what is kept for each group, and the lists of a step
    columns       the derived columns that the rest reads
    numbering     gives each group a small number, and finds its `by` values again
    accumulator   the interface of an aggregate, and the counts
    sums          `Sum` and `Mean`
    extremes      `Min` and `Max`
    tie_breaker   orders groups whose aggregates are equal
    shortlist     finds the few groups that a top-k can hold
    operator      the `Operator`, which joins those

`_core/group_rows.pyx` makes rows of the listed groups, and runs the queries on them.
"""
