"""Steered generation and its scores."""
