"""The coordinator's end of the five ways to answer plain top-k queries."""
