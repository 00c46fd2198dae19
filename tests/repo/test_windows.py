"""The tests can be collected where POSIX is missing, so that its tests skip and the rest run."""

import pytest
from scripts import ROOT, python

# The libraries are imported first, as they would pick their own ways on Windows.
WITHOUT_POSIX = """
import os, signal, sys
import filelock, gymnasium, pytest, torch
for name in ("SIGKILL", "SIGHUP", "SIGSTOP", "SIGCONT", "SIGUSR1", "SIGALRM", "SIGXFSZ"):
    vars(signal).pop(name, None)
for name in ("fork", "killpg", "setsid", "getpgrp", "getuid", "geteuid", "openpty", "mkfifo"):
    vars(os).pop(name, None)
sys.modules.update(fcntl=None, resource=None, pty=None)
sys.exit(pytest.main(["--collect-only", "-qq", "-p", "no:benchmark", "-p", "no:cacheprovider"]))
"""


@pytest.mark.slow
def test_no_test_file_needs_posix_to_be_imported():
    done = python("-c", WITHOUT_POSIX, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
