"""The four tests, each ending in tidy tables."""
