"""Tuned flags by script and env. `compare --preset` adds them; the scripts never read them."""

PRESETS: dict[tuple[str, str], str] = {
    ("ppo", "HalfCheetah-v5"): "--gamma 0.98 --gae-lambda 0.9",
}
