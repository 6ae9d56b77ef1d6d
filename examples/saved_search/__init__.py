"""A saved-search web service: listings come in, and each search's changes go out as server-sent events."""
