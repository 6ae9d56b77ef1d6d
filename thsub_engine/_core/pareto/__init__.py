"""One-shot dominance kernels: the skyband, dominance counts, top-k dominating and layers of a fixed set of points.

`docs/internals/pareto.md` explains the algorithms. Read in this order:

    dominance       the dominance test, and the `Points` that every kernel takes
    views           a caller's strided array, and dense copies of its rows
    skyband         the k-skyband: chooses among the filters and the exact methods below
    prefilters      drop most dominated rows in one pass, by pivots or by a grid (`bins` quantises their values)
    sweeps          exact, for two or three columns
    binned_index    exact, by bitsets (`bitset`) over quantised values
    rank_index      exact, by bitsets over `ranks`; also counts between two sets of points
    top_dominating  the k points that dominate the most
    layers          each point's Pareto layer
    representatives a few skyline points, spread over the front
    arrays          the entry points for Python
    nested_loop     published algorithms kept for comparison: BNL, SFS and DAR
"""
