"""The `thsub` command."""
