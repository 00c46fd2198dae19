"""Tuned flags by script and env. `compare --preset` adds them; the scripts never read them."""

PRESETS: dict[tuple[str, str], str] = {
    ("ppo", "HalfCheetah-v5"): "--gamma 0.98 --gae-lambda 0.9",
    ("dqn", "MountainCar-v0"): (
        "--num-envs 8 --start-e 0 --end-e 0 --n-step 10 --target-network-frequency 4096"
        " --tau 1 --learning-rate 2e-3"
    ),
}
