"""The operator of the top-k and dominance queries that have distances, each from a point of its own.

`docs/internals/distances.md` explains the algorithms. Read in this order:

    query         what is kept for a query, and the exact test of a row
    buffer        the rows that a query keeps, and their invariants, which `checks` asserts
    operator      takes a step
    features      what the two indexes know of a row
    rtree         the tree from which both are made
    row_index     keeps the tree of rows
    query_index   finds a row's queries
    pivot         what that index knows of a band
    group_indexes gives a busy group of `per` its own index of the queries
    search        finds a query's rows
    local         runs an ordinary dominance operator on the rows of one query
"""
