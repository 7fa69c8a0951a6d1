"""Figures of the toy, tabular and LLM case studies."""
