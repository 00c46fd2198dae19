"""The repository's own text: the copies of shared code, and the docs."""
