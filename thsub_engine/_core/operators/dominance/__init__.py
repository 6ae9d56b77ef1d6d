"""The standing dominance operators: `Skyline`, `Skyband` and `TopKDominating`, kept current as rows come and go.

`docs/internals/standing-dominance.md` explains the algorithms. Read in this order:

    operator      what both operators share; a small group is a plain list, solved afresh by `_core/pareto`
    workspace     the columns and scratch that all of an operator's groups share
    band          a larger group's k-skyband, with every other row under a witness; `band.pxd` states the invariants
    forest        the trees of rows under the witnesses
    loading       finds a new band's points with the one-shot kernels
    nesting       puts rows that have lost their witness under each other
    bitmap_index  finds the band's points that dominate a row, or that it dominates
    tiles         prepares several rows at once for those searches
    panes         drops the arrivals that can never enter the band (`byte_scale` quantises their values)
    skyband       the operator of `Skyline` and `Skyband`
    dominating    the operator of `TopKDominating`, which scores the band's points
    counter       counts the rows that a point dominates, for those scores
"""
