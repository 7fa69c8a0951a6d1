"""Uses of the stability criterion beyond directions: a toy picture, tables and language models."""
