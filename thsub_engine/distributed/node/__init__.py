"""A node of a cluster. It has no socket and no clock of its own.

`node` passes each request to one of the others: `shard` holds the rows, `source_reader` reads them in a feed, and
`space_reporter`, `local_answers` and `key_reporter` tell the coordinator what it needs of them.
"""
