"""The quick commands and snippets in the docs run as written, and the README's counts are true."""

import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
import tyro
from networks import obs_of
from scripts import ALL, ROOT

from benchmarks.base.script import import_script
from minimal import ppo

PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")),
]


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )


def shell(commands):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"env": os.environ | {"PATH": path}, "capture_output": True, "text": True}
    done = subprocess.run(["bash", "-ec", commands], timeout=280, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def evaluations(output):
    return [float(x) for x in re.findall(r"evaluation: return (\S+)", output)]


def commands_of_ours(page):
    """The module and flags of each command on the page that has no placeholder."""
    text = re.sub(r"\\\n", "", (ROOT / page).read_text(encoding="utf-8"))
    for line in re.findall(r"(?:^|`|&& )python ([^`\n]+)", text, re.MULTILINE):
        name, *flags = shlex.split(line.removeprefix("-m "), comments=True)
        if name == "benchmarks.graphs":
            name, *flags = flags
        name = name.removesuffix(".py").removeprefix("onefile_rl.").replace("/", ".")
        placeholder = any(re.fullmatch("[A-Z]+|--help", word) for word in flags)
        if (name in ALL or "." in name) and not placeholder:
            yield name, flags


def test_every_command_in_the_docs_has_flags_that_its_program_takes():
    commands = [(page, *command) for page in PAGES for command in commands_of_ours(page)]
    assert len(commands) > 30
    refused = []
    for page, name, flags in commands:
        program = importlib.import_module(name)
        try:
            if flags:  # a bare name may only be mentioned
                program.parse_args(flags) if name in ALL else tyro.cli(program.Args, args=flags)
        except (SystemExit, ValueError):
            refused.append((page, name, *flags))
    assert refused == []


@pytest.mark.posix
@pytest.mark.parametrize("line", "".join(blocks("docs/algorithms.md", "sh")).splitlines())
def test_a_rungs_diff_leaves_most_lines_alone(line):
    done = subprocess.run(line.split(), cwd=ROOT, capture_output=True, text=True)
    length = len((ROOT / line.split()[-1]).read_text(encoding="utf-8").splitlines())
    assert done.returncode == 1 and done.stdout.count("\n> ") < length / 2


@pytest.mark.slow
@pytest.mark.posix
def test_train_record_clone_and_fine_tune():
    for name in ("ppo.py", "bc.py"):
        shutil.copy(ROOT / name, name)
    (commands,) = [block for block in blocks("README.md", "sh") if "bc.py" in block]
    expert, clone, tuned = evaluations(shell(commands))
    assert expert >= 475 and clone >= 475 and tuned >= 450


@pytest.mark.slow
@pytest.mark.posix
def test_the_worked_example_in_an_empty_folder(monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    shutil.copy(ROOT / "ppo.py", "ppo.py")
    for source in blocks("docs/your-env.md", "python"):
        Path(source.splitlines()[0].removeprefix("# ")).write_text(source)
    output = shell("".join(blocks("docs/your-env.md", "sh")))
    assert evaluations(output)[1] > 0.6  # a random first player scores about 0.3
    assert ".../.../..." in output
    assert re.search(r"^[25678]$", output, re.MULTILINE)  # the loaded policy picks a free cell


def test_the_readme_gives_each_scripts_length():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for name in ALL:
        lines = (ROOT / f"{name}.py").read_text(encoding="utf-8").splitlines()
        above = next(i for i, line in enumerate(lines) if line.startswith("# ====="))
        row = re.search(rf"^\| `{name}.py` \|.*\| ([\d,]+) \| ([\d,]+) \|$", readme, re.MULTILINE)
        stated = [int(number.replace(",", "")) for number in row.groups()]
        assert abs(stated[0] - above) <= 10 and abs(stated[1] - len(lines)) <= 25, (
            name,
            above,
            len(lines),
        )


def test_the_readme_gives_each_minimal_scripts_length():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for name in ALL:
        stated = re.search(rf"^\| `{name}.py` \|[^|]+\| (\d+) \|", readme, re.MULTILINE)[1]
        assert int(stated) == len(
            (ROOT / f"minimal/{name}.py").read_text(encoding="utf-8").splitlines()
        ), name


def test_the_readmes_learning_rule_is_the_one_in_the_file():
    excerpt = blocks("README.md", "python")[0]
    assert "loss.backward()" in excerpt
    assert textwrap.indent(excerpt, "    ") in (ROOT / "minimal/ppo.py").read_text(encoding="utf-8")


def test_a_minimal_runs_weights_load_as_the_manual_says(capsys):
    ppo.train(ppo.Args(total_timesteps=64, num_envs=1, run_dir="runs/mine"))
    trained = json.loads(Path("runs/mine/result.json").read_text(encoding="utf-8"))[
        "eval_return_mean"
    ]
    exec(*blocks("docs/minimal.md", "python"), {})
    assert float(capsys.readouterr().out.splitlines()[-1]) == trained


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path = ROOT / page
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        target = path.parent / name if name else path
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.+)", target.read_text("utf-8").lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
            assert anchor in anchors, name


def write_the_prioritised_copy():
    source = (ROOT / "dqn.py").read_text(encoding="utf-8")
    (patch,) = blocks("docs/extending.md", "diff")
    for hunk in re.split(r"^@@.*\n", patch, flags=re.MULTILINE)[1:]:
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
        assert source.count(old) == 1 and source.index(old) < source.index("# ====="), old
        source = source.replace(old, new)
    Path("per.py").write_text(source, encoding="utf-8")


def test_the_extension_keeps_its_flag_log_and_priorities_over_a_resume():
    write_the_prioritised_copy()
    per, rows = import_script("per.py"), []
    flags = {"run_dir": "run", "eval_episodes": 0}
    per.train(per.Args(alpha=0.7, total_timesteps=600, **flags), on_log=rows.append)
    assert 0 < rows[-1]["least_weight"] < 1

    def priorities():
        saved = torch.load("run/checkpoint.pt")
        assert saved["args"]["alpha"] == 0.7
        columns = saved["parts"]["replay"]["columns"]
        return set(columns["priority"][columns["real"]].tolist())

    before = priorities()
    per.train(per.Args(resume="run", total_timesteps=700, learning_starts=0, train_frequency=1000))
    assert len(before) > 300 and priorities() == before  # no update was due


def test_the_extension_draws_by_priority_and_weighs_against_it():
    write_the_prioritised_copy()
    per = import_script("per.py")
    replay = per.Replay(per.Args(num_envs=2, alpha=0.5), torch.device("cpu"))
    replay.see(obs_of(per, [[0], [1]]))
    yes, no = np.ones(2, bool), np.zeros(2, bool)
    replay.write(priority=np.array([1.0, 9.0]), reward=np.zeros(2), real=yes, terminated=no, cut=no)
    replay.see(obs_of(per, [[2], [3]]))
    assert replay.columns["priority"][2:4].tolist() == [9, 9]
    drawn = replay.sample(4000)
    assert np.bincount(drawn["slot"]) == pytest.approx([1000, 3000], abs=100)
    assert drawn["weight"] == pytest.approx(np.where(drawn["slot"], 1 / 3, 1))


@pytest.mark.slow
@pytest.mark.posix
def test_the_extensions_commands_run_and_it_learns():
    write_the_prioritised_copy()
    shell("".join(blocks("docs/extending.md", "sh")))
    rows = json.loads(Path("results/probes/probes.json").read_text())["rows"]
    assert rows[1]["entry"] == "per.py" and rows[1]["score"] > 0.7
