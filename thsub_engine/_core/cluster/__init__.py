"""The kernels of a cluster: what its nodes, its coordinator and its dispatcher do for each row."""
