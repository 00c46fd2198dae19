"""Starts runs, and stops them."""
