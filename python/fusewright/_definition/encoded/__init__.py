"""The types that the IR lacks, encoded in those that it has.

A complex value is two floats. UInt64 and Float8_e8m0fnu are their bits, in an int64 and a uint8.
"""
