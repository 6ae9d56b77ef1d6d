"""The operator that all top-k queries over the same rows and columns share.

docs/internals/top-k.md gives the algorithm and why it is exact. Then read, in this order:

    order.pxd         how rows rank; the comparisons of two rows, and of a row with a threshold
    query_set.pxd     the operator's queries and columns
    buffer            one query's best rows and its threshold
    group_state.pxd   one group's buffers and indexes, and the scratch of a step
    step              a step: dispatch rows to queries, then apply the changes to their buffers
    row_index         the group's rows, in a queue and a k-d tree
    refill            finds more rows for a buffer that has fewer than k
    operator          the `Operator`: adds and removes queries, and keeps a state for each group

The rest only makes those faster:

    query_index       finds the few queries whose threshold a row may beat; `query_tree` is its tree
    selective         has rows find a query by its conditions instead, if few rows meet those
    batch             the same search for many rows at once
    tie_cache.pxd     skips that search for a row equal to one that lost a tie
    block_order.pxd   a scattered order of reading rows
    small_group       a group of a few rows, with no buffers or indexes
    listed_group      the same for a group in which few of many queries have rows

`q` is a query's position in the `QuerySet`. A comment that ends like "(1.3x, k = 100)" gives a fast path's measured
gain and the workload.
"""
