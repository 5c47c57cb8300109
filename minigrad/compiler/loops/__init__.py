"""Loops in a trace: one op for all the passes of a `scan`, or of a `for` that is rolled up."""
