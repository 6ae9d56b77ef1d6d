# The byte that starts each value of a record. These numbers are part of the file format.
cdef enum:
    NONE_CODE = 0
    FALSE_CODE = 1
    TRUE_CODE = 2
    INT_CODE = 3
    FLOAT_CODE = 4
    TEXT_CODE = 5
    BYTES_CODE = 6
    LIST_CODE = 7
    TUPLE_CODE = 8
    DICT_CODE = 9
    OBJECT_CODE = 10    # a kind in checkpoint/codecs.py, and its parts
    PACKED_CODE = 11    # a list of objects as a checkpoint stores it
    TABLE_CODE = 12     # only as a field of a record

cdef enum:
    MOST_DEPTH = 16     # of values inside one another; a deeper one is packed
