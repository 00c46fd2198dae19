"""Turns logs of past decisions into demonstrations. Only tables and cells need pandas."""
