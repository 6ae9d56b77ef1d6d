"""The operators of queries that rank, order or test by distances."""
