"""Train on a GPU with each gradient step replayed as one CUDA graph.

python -m benchmarks.graphs dqn --device cuda --env-id ale_py:ALE/Pong-v5

A graph repeats the kernels that it recorded and runs no Python. In an edited copy, whatever varies
from step to step must therefore be a tensor that is changed in place, or an argument of the step.
"""

import sys

from .base.cli import UsageError, require
from .base.script import import_script
from .speed.cuda_graphs import graphed


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if words in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    try:
        require(words and words[0][:1] != "-", "name a script or a copy first, then give its flags")
        script = import_script(words[0])
        require(hasattr(script, "main"), f"{words[0]} is not one of the complete scripts")
        with graphed(script):
            return script.main(words[1:])
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
