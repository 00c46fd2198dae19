"""Lets `pytest benchmarks` time the tests in speed/, and end with one table of their throughput."""

from collections.abc import Callable
from pathlib import Path

import pytest
import torch

from .base.cli import processor
from .base.files import Json, write_json
from .base.tables import table

KEY = """Each figure is transitions per second, on one thread. An update is one gradient
step on the batch, and a run's batch is its number of envs. In brackets are a
run's return, and each part's share of its time."""
GPU = torch.cuda.get_device_name() if torch.cuda.is_available() else None
CASES: dict[tuple[str, str], Json] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--out", type=Path, help="save the figures and the machine's name here")
    parser.addoption("--algos", nargs="+", default=["ppo", "dqn"], help="for the whole runs")
    parser.addoption("--env-id", default="CartPole-v1", help="for the whole runs")
    parser.addoption("--total-timesteps", type=float, default=50_000, help="for the whole runs")


def pytest_configure(config: pytest.Config) -> None:
    config.option.benchmark_quiet = True  # its own table is several terminals wide


@pytest.fixture(params=["cpu", "cuda"] if GPU else ["cpu"])
def device(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def record(device: str) -> Callable:
    """Puts a figure in the table."""

    def put(work: str, kind: str, batch: int, rate: float, note: str = "") -> None:
        case = CASES.setdefault((work, kind), {"work": work, "input": kind, "batch": batch})
        case |= {device: rate} | ({f"{device} note": note} if note else {})

    return put


def cell(case: Json, device: str) -> str:
    if device not in case:
        return "-" if GPU or device == "cpu" else "no GPU"
    note = case.get(f"{device} note")
    return f"{case[device]:,.0f}" + (f" ({note})" if note else "")


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config, exitstatus: int
) -> None:
    if not CASES:
        return
    rows = [["work", "input", "batch", "CPU", "CUDA"]]
    for case in CASES.values():
        figures = [cell(case, "cpu"), cell(case, "cuda")]
        rows.append([case["work"], case["input"], f"{case['batch']:,}", *figures])
    terminalreporter.section(f"throughput on {processor()}" + (f", {GPU}" if GPU else ""))
    terminalreporter.write_line(f"{KEY}\n{table(rows)}")
    if config.option.out and exitstatus == 0:
        machine = {"processor": processor(), "gpu": GPU, "torch": torch.__version__}
        write_json(config.option.out, machine | {"cases": list(CASES.values())})
