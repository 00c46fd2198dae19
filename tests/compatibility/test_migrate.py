"""benchmarks.migrate loses nothing, whatever it meets and however it ends."""

import json
import os
import shutil
import signal
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
from scripts import log_rows, read, read_json
from waves import Waves

import bc
from benchmarks import migrate
from benchmarks.base.upgrade import upgrade_run

from .released import contents, fetch

RUN = "dqn-dict"
UPGRADED = [f"{RUN}/{name}" for name in ("args.json", "checkpoint.pt", "policy.pt")]


@pytest.fixture
def before():
    """The files of an old run, which is now in the test's folder."""
    fetch("v0_3_0", RUN)
    return contents()


def version(path):
    return read(path)["format_version"]


def the_error(capsys):
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_the_originals_are_kept_and_a_second_time_changes_nothing(before):
    assert migrate.main([RUN]) == 0
    after = contents()
    assert {name for name in before if after[name] != before[name]} == set(UPGRADED)
    added = {name: after[name] for name in after.keys() - before.keys()}
    assert added == {f"{name}.v1": before[name] for name in UPGRADED}
    assert read_json(UPGRADED[0])["format_version"] == version(UPGRADED[1]) == 2
    assert migrate.main([".", RUN]) == 0 and upgrade_run(Path(RUN)) == []
    assert contents() == after


def test_a_file_that_is_named_is_upgraded_alone_and_keeps_its_mode_and_an_earlier_original(before):
    shutil.copy(f"{RUN}/policy.pt", "agent.bin")
    Path("agent.bin.v1").write_bytes(b"from an earlier migration")
    os.chmod("agent.bin", 0o600)
    mode = os.stat("agent.bin").st_mode
    assert migrate.main(["agent.bin", "typo"]) == 2 and version("agent.bin") == 1
    assert migrate.main(["agent.bin"]) == 0 and contents(RUN) == before
    assert version("agent.bin") == 2 and os.stat("agent.bin").st_mode == mode
    assert Path("agent.bin.v1").read_bytes() == b"from an earlier migration"
    assert Path("agent.bin.v1.2").read_bytes() == before[f"{RUN}/policy.pt"]


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_foreign_files_are_left_alone_and_run_no_code(before, capsys):
    fetch("v0_2_0", "minimal-ppo")
    Path("other").mkdir()
    torch.save(torch.nn.Linear(1, 1), "other/policy.pt")
    torch.save(read(f"{RUN}/policy.pt") | {"extra": Touches()}, "other/code.pt")
    Path("other/notes.pt").write_text("Portuguese")
    Path("other/args.json").write_text("[1]")
    Path("other/folder.pt").mkdir()
    foreign = contents("other") | contents("minimal-ppo")
    assert migrate.main(["."]) == 0
    assert contents("other") | contents("minimal-ppo") == foreign and version(UPGRADED[1]) == 2
    assert migrate.main(["other/code.pt"]) == 2
    assert "no policy or checkpoint" in the_error(capsys) and not Path("touched").exists()


@pytest.mark.parametrize("harm", ["cut short", "a flipped bit", "newer", "no parts' states"])
def test_a_bad_checkpoint_is_named_and_left_and_the_rest_goes_on(harm, before, capsys):
    path = Path(RUN, "checkpoint.pt")
    content, saved = bytearray(path.read_bytes()), read(path)
    if harm == "cut short":
        path.write_bytes(content[:-100])
    elif harm == "a flipped bit":
        content[content.index(saved["weights"]["net.0.weight"].numpy().tobytes())] ^= 1
        path.write_bytes(content)
    else:
        torch.save(saved | ({"format_version": 3} if harm == "newer" else {"parts": None}), path)
    harmed = path.read_bytes()
    assert migrate.main(["."]) == 1
    assert str(path) in the_error(capsys) and path.read_bytes() == harmed
    assert version(f"{RUN}/policy.pt") == 2


@pytest.mark.posix
@pytest.mark.parametrize("release", ["earlier", "this"])
def test_a_run_that_is_still_going_is_left_alone(release, before, capsys):
    import fcntl

    with Path(RUN, "metrics.jsonl").open("ab") as log:
        lock = filelock.FileLock(Path(RUN, ".lock"))
        lock.acquire() if release == "this" else fcntl.flock(log, fcntl.LOCK_EX)
        assert migrate.main([RUN]) == 1
        lock.release()
    assert "still going" in capsys.readouterr().err and contents() == before
    assert migrate.main([RUN]) == 0


def full_disk():
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(("status", "renames"), [*((143, count) for count in range(6)), (1, 3)])
def test_a_signal_or_a_full_disk_before_any_rename_loses_nothing(
    status, renames, before, monkeypatch
):
    replace, calls = Path.replace, []

    def stopping(draft, target):
        calls.append(target)
        if len(calls) > renames:
            signal.raise_signal(signal.SIGTERM) if status == 143 else full_disk()
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stopping)
        assert migrate.main([RUN]) == status
    assert not [name for name in contents() if "tmp" in name]
    assert migrate.main([RUN]) == 0
    after = contents()
    assert len(after) == len(before) + 3 and all(after[f"{x}.v1"] == before[x] for x in UPGRADED)
    assert read_json(UPGRADED[0])["format_version"] == version(UPGRADED[1]) == version(UPGRADED[2])


def lines(rows, **form):
    return "".join(json.dumps(row, **form) + "\n" for row in rows)


LOGS = {
    "a byte order mark": lambda rows: lines(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: lines(rows).replace("\n", "\r\n").encode("utf-16"),
    "compact": lambda rows: lines(rows, separators=(",", ":")).rstrip().encode(),
    "indented and sorted": lambda rows: lines(rows, indent=2, sort_keys=True).encode(),
    "torn": lambda rows: (lines(rows[:2]) + '{"step": 9, "sec\n\n' + lines(rows[2:])).encode(),
    "ahead of its checkpoint": lambda rows: lines([*rows, {"step": 66}]).encode(),
}


@pytest.mark.parametrize("form", LOGS)
def test_a_log_loses_no_row_however_it_was_saved(form, before):
    rows = log_rows(RUN)
    Path(RUN, "metrics.jsonl").write_bytes(LOGS[form](rows))
    assert migrate.main([RUN]) == 0
    assert read(f"{RUN}/checkpoint.pt")["state"]["log"] == rows and len(rows) > 10


def test_a_clones_demonstrations_are_asked_for_if_they_have_moved(capsys):
    fetch("v0_3_0", "stopped")
    Path("stopped.npz").rename("moved.npz")
    with np.load("moved.npz") as arrays:
        np.savez("other.npz", observations=arrays["observations"], actions=arrays["actions"][::-1])
    assert migrate.main(["stopped"]) == 1
    line = the_error(capsys)
    assert "stopped.npz: no such file" in line and "--demos" in line
    assert version("stopped/policy.pt") == 2
    assert migrate.main(["stopped", "--demos", "other.npz"]) == 1
    assert "holds other data" in the_error(capsys)
    assert migrate.main(["stopped", "--demos", "other.npz", "moved.npz"]) == 0
    assert bc.train(bc.Args(resume="stopped", epochs=2), lambda: Waves("box")).steps == 72


def test_a_clones_demonstrations_are_found_from_another_folder(tmp_path, monkeypatch):
    fetch("v0_3_0", "stopped")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert migrate.main([str(tmp_path)]) == 0
    assert read(tmp_path / "stopped/checkpoint.pt")["args"]["demos"] == "stopped.npz"


def test_a_comparisons_run_of_an_edited_old_script_is_upgraded_only_if_named(before, capsys):
    shutil.copytree(RUN, "results/job/run")
    Path("results/job/script.py").write_text('"""My own."""\nFORMAT_VERSION = 1\n')
    assert migrate.main(["results"]) == 0
    assert "edited script" in capsys.readouterr().out and version("results/job/run/policy.pt") == 1
    assert migrate.main(["results/job/run"]) == 0 and version("results/job/run/policy.pt") == 2
