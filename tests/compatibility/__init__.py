"""The promises of a release: its names keep working, and its files still open."""
