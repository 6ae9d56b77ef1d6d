"""Results become text: JSON Lines, CSV, a table, or a view that updates in place."""
