"""Lists the harness's commands: python -m benchmarks"""

import sys

EVERYDAY = {
    "check": "examine an env for faults, before anybody trains on it",
    "report": "draw the logs of some runs, or a comparison's tables and figures",
    "evaluate": "play policies, rules and random play on the same episodes",
    "compare": "train scripts or edited copies over envs and seeds, and say which is better",
    "tune": "search for a script's best flags, and check them on fresh seeds",
    "probes": "run a script on small tasks with known answers, one for each ability",
    "record": "save a policy's or a rule's episodes as demonstrations, or as a video",
    "demos": "turn logs of past decisions, as tables or .npz files, into demonstrations",
    "export": "write a policy as an .onnx or .pt2 file, from raw observations to actions",
    "migrate": "upgrade the policies and checkpoints of an earlier release",
    "graphs": "train on a GPU with each gradient step replayed as one CUDA graph",
}
MEASURING = {
    "peers": "the scripts' speed beside Stable-Baselines3 and SBX",
    "remake": "a file of benchmarks/results, anew from the commands that it records",
}


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if words and words[0] not in ("-h", "--help"):
        name = words[0] if words[0] in EVERYDAY | MEASURING else "COMMAND"
        print(f"error: a command follows a dot: python -m {__package__}.{name}", file=sys.stderr)
        return 2
    print(f"python -m {__package__}.COMMAND --help shows a command's flags.")
    for title, commands in [("Everyday", EVERYDAY), ("To measure the project itself", MEASURING)]:
        print(f"\n{title}:")
        for name, purpose in commands.items():
            print(f"  {name:<10}{purpose}")
    print("`python -m pytest benchmarks` measures throughput, and where a run's time goes.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
