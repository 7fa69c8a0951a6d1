"""Figures, drawn from result tables only."""
