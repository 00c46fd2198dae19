"""Plays episodes, with a saved policy, a rule or random actions."""
