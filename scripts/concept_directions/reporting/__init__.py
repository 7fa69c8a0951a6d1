"""Figures and HTML pages: one report per study, and the index of all results."""
