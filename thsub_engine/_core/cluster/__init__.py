"""The compiled parts of a cluster, which `thsub_engine.distributed` drives. See docs/internals/clusters.md.

- `key_directory`: in the caller's process, chooses each pushed row's node; at a node, numbers its groups.
- `threshold_filter`: at a node, picks the rows that must be sent for top-k queries.
- `key_watcher`: at a node, gives rows their cluster-wide ids and finds keys that other nodes may hold too.
- `halfspaces`: at the coordinator, scores points and bounds the score of the rows that were not sent.
- `dominating_queries`: at the coordinator, finds the queries that THSUB must send to nodes.
"""
