"""Lets `pytest benchmarks` time the tests in speed/, and end with one table of their throughput."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch

from .base.cli import processor
from .base.files import Json, write_json
from .base.tables import table
from .speed.throughput import UNIT, table_rows

CASES = pytest.StashKey[dict[tuple[str, str], Json]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--out", type=Path, help="save the table's figures and the machine's name here"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.option.benchmark_quiet = True  # its own table is several terminals wide
    config.stash[CASES] = {}


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request: pytest.FixtureRequest) -> str:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def measure(benchmark: Any, device: str, pytestconfig: pytest.Config) -> Callable:
    """Times work on a batch of transitions, with the GPU's share of it, and gives its result."""

    def run(label: str, kind: str, batch: int, work: Callable[[], Any], calls: int = 1) -> Any:
        def finished() -> Any:
            for _ in range(calls):
                result = work()
            if device == "cuda":
                torch.cuda.synchronize()
            return result

        result = benchmark(finished)
        if benchmark.stats:
            case = {"work": label, "input": kind, "batch": batch}
            case = pytestconfig.stash[CASES].setdefault((label, kind), case)
            case[device] = calls * batch / benchmark.stats["median"]
        return result

    return run


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config, exitstatus: int
) -> None:
    cases = list(config.stash[CASES].values())
    if not cases:
        return
    cases.sort(key=lambda case: (case["work"].startswith("minimal/"), case["input"] == "frames"))
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    figures = {"processor": processor(), "gpu": gpu, "torch": torch.__version__, "cases": cases}
    terminalreporter.section(f"throughput on {figures['processor']}" + (f", {gpu}" if gpu else ""))
    terminalreporter.write_line(textwrap.fill(UNIT, 80))
    terminalreporter.write_line(table(table_rows(figures)))
    if config.getoption("out") and exitstatus == 0:
        write_json(config.getoption("out"), figures)
