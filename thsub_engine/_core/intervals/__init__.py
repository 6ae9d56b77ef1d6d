"""Finding the intervals that hold a value: Hashed Multiple Lists, and the public index over them."""
