"""`Table`, the form of every batch on its way in and of every answer on its way out.

Read `scalars` (what one value means), `column` (a column of values) and `table`. Then, as needed:

    sparse, records, one_row    a column that few rows have; rows given one by one
    arrays, objects, iso8601    to and from NumPy; copies of containers; date-times in text
    list_cells                  a frame's column of lists
    examples, export, render    a column's type, for pandas and Arrow; text and HTML
"""
