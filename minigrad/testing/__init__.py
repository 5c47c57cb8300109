"""Checks for users' own test suites."""

from minigrad.testing.ops import check_op

__all__ = ["check_op"]
