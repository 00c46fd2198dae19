"""Sizes that cannot be allocated are refused before they are tried."""

import importlib
import sys
from functools import partial
from pathlib import Path

import pytest
from processes import with_little_memory
from scripts import ACTOR_CRITICS, ANY_Q_LEARNER, EACH_LEARNER_LOOP, EACH_NETWORK, over

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")


TOO_LARGE = [
    *[(name, "--hidden-sizes 100000 100000") for name in EACH_NETWORK],
    *[(name, "--num-steps 1e9") for name in ACTOR_CRITICS],
    *[(name, "--buffer-size 1e8") for name in ANY_Q_LEARNER],  # 3 GB, which only the limit forbids
    *[(name, "--num-envs 1000000") for name in EACH_LEARNER_LOOP],
    *[(name, "--num-envs 1000000 --env-id awkward_envs:Counted-v0") for name in EACH_LEARNER_LOOP],
    *[(name, "--num-envs 1000000 --vector-mode async") for name in ("ppo", "dqn")],
]


@linux_only
@pytest.mark.parametrize(("name", "flags"), TOO_LARGE)
def test_what_cannot_be_allocated_gets_a_line_and_leaves_the_folder_free(name, flags, demos):
    line = [*flags.split(), "--run-dir", "run", *(["--demos", demos] if name == "bc" else [])]
    status, errors = with_little_memory(partial(importlib.import_module(name).main, line))
    assert status == 2 and len(errors.splitlines()) == 1 and line[0] in errors, errors
    assert not any(path.stat().st_size for path in Path().glob("run/*"))


@linux_only
@over(ANY_Q_LEARNER)
def test_the_memory_check_heeds_an_address_space_limit(script):
    import resource

    def check():
        script.check_memory(2**20, "use less")
        with pytest.raises(script.InputError, match="use less"):
            script.check_memory(resource.getrlimit(resource.RLIMIT_AS)[0], "use less")

    assert with_little_memory(check) == (0, "")
