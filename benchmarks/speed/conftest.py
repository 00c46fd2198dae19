"""Adds items per second to pytest-benchmark's report."""

import pytest


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    timed = [x for x in vars(config)["_benchmarksession"].benchmarks if x.extra_info]
    if timed:
        terminalreporter.section("items per second")
    for result in timed:
        terminalreporter.write_line(
            f"{result.name:45}{result.extra_info['items_per_second']:14,.0f}"
        )
