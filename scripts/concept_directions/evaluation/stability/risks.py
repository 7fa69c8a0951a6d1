"""The risks r at which stability is always measured."""

STANDARD_RISK = 0.4
# The hinge loss of having no direction at all.
HINGE_RISK = 1.0
