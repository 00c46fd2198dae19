"""The minimal scripts."""
