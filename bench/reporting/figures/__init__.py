"""Figures from records."""

from bench.reporting.figures.bounds import bound_curves, bound_terms
from bench.reporting.figures.canvas import save

__all__ = ["bound_curves", "bound_terms", "save"]
