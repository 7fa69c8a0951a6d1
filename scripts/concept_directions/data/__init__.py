"""From files to checked, split pairs of texts."""
