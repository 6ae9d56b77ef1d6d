"""The compiled core. It imports nothing from the rest of the package."""
