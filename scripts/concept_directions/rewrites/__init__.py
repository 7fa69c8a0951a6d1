"""Rewrites of texts that keep their meaning, and what each one costs."""
