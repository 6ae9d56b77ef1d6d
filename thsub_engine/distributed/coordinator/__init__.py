"""The caller's end of a cluster.

- `session`: the loop that carries messages, closes windows and replaces dead nodes. It drives all the others.
- `coordinator`: the queries, each answered by a protocol or by `merging`, and their published `answers`.
- `partitioner`, `feed`: how rows reach the nodes, through `push` and from their own sources.
- `watermarks`: when a window closes. `key_conflicts`: which row counts when two nodes hold one key.
"""
