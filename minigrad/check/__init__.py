"""Checking gradients: against finite differences, and against the hand-derived formulas.

Read `checker`, then `recorded` and `handwritten`. The numerical work is in `differences`.
"""

from minigrad.check.checker import gradcheck
from minigrad.check.delta import check_delta_rule
from minigrad.check.report import GradientError, Report

__all__ = ["GradientError", "Report", "check_delta_rule", "gradcheck"]
