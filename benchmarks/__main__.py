"""Lists the harness's commands: python -m benchmarks"""

import sys

_COMMANDS = {
    "check": "examine an env for faults, before anybody trains on it",
    "report": "draw every logged number of some runs, or a comparison's tables and figures",
    "evaluate": "play policies, rules and random play on the same episodes",
    "export": "write a policy as an .onnx or .pt2 file, from raw observations to actions",
    "record": "save a policy's or a rule's episodes as demonstrations, or as a video",
    "compare": "train scripts or edited copies over envs and seeds, and say which is better",
    "tune": "search for a script's best flags, and check them on fresh seeds",
    "probes": "run a script on small tasks with known answers, one for each ability",
    "peers": "measure the scripts' speed beside Stable-Baselines3 and SBX",
    "shares": "measure where a script's time goes",
    "gpu": "measure training on a GPU beside the same machine's CPU",
    "graphs": "train on a GPU with each gradient step replayed as one CUDA graph",
}


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if words and words[0] not in ("-h", "--help"):
        name = words[0] if words[0] in _COMMANDS else "COMMAND"
        print(f"error: a command follows a dot: python -m {__package__}.{name}", file=sys.stderr)
        return 2
    lines = "".join(f"\n  {name:<10}{purpose}" for name, purpose in _COMMANDS.items())
    print(f"python -m {__package__}.COMMAND --help shows a command's flags.\n{lines}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
