"""Tuned flags by script and env. `compare --preset` adds them; the scripts never read them."""

PRESETS: dict[tuple[str, str], str] = {}
