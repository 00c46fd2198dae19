"""benchmarks.demos reads a log rightly, however it was saved, or says why it cannot."""

import datetime
import importlib.util
import json
from pathlib import Path

import ferry
import numpy as np
import pytest

from benchmarks import demos

pd = pytest.importorskip("pandas")
openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("pyarrow")

ROWS, ARRAYS = ferry.play()
FERRY = ["--env-id", "ferry:Ferry-v0"]
HEADER = "obs_0,obs_1,action"


def env(observation="pair", action="three"):
    kwargs = json.dumps({"observation": observation, "action": action})
    return ["--env-id", "ferry:Spaces-v0", "--env-kwargs", kwargs]


def convert(*words):
    assert demos.main([*words, "--overwrite"]) == 0
    with np.load("demos.npz") as file:
        return dict(file)


def save(text):
    """Save a log whose lines are separated by a spaced slash."""
    Path("log.csv").write_text(text.replace(" / ", "\n") + "\n", encoding="utf-8")
    return "log.csv"


def assert_is_the_ferrys(arrays):
    assert arrays.keys() == {*ARRAYS, "episode_returns", "format_version"}
    for name, expected in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], expected, name, strict=True)
    returns = ARRAYS["rewards"].reshape(-1, ferry.CROSSINGS).sum(axis=1)
    np.testing.assert_allclose(arrays["episode_returns"], returns)


@pytest.fixture
def table():
    return pd.DataFrame(ROWS)


@pytest.fixture
def refusal(capsys):
    def run(*words):
        assert demos.main(list(map(str, words))) == 2
        assert not Path("demos.npz").exists()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


# --- One table, saved in many ways ---
def german(table, thousands=""):
    marks = str.maketrans({".": ",", ",": thousands})
    cells = table.map(lambda x: f"{x:,}".translate(marks) if isinstance(x, float) else x)
    cells["done"] = table["done"].map({True: "WAHR", False: "FALSCH"})
    return cells.to_csv(sep=";", index=False, lineterminator="\n")


def plain(table, **options):
    return table.to_csv(lineterminator="\n", **options)


def renamed(table, pattern, new):
    return plain(table.set_axis(table.columns.str.replace(pattern, new, regex=True), axis=1))


def as_row_and_column(match):
    return "booked[{}][{}]".format(*divmod(int(match[1]), 6))


TEXTS = {
    "by pandas": plain,
    "semicolons and a BOM": lambda t: german(t).replace("\n", "\r\n").encode("utf-8-sig"),
    "points between thousands": lambda t: german(t, "."),
    "spaces between thousands": lambda t: german(t, "\N{NARROW NO-BREAK SPACE}"),
    "commas between thousands": lambda t: plain(t, float_format="{:,}".format),
    "quoted decimal commas": lambda t: plain(t, decimal=","),
    "exponents": lambda t: plain(t, float_format="%.9E"),
    "minus signs": lambda t: plain(t).replace("-", "\N{MINUS SIGN}"),
    "tabs in UTF-16": lambda t: plain(t, sep="\t").encode("utf-16"),
    "cp1252": lambda t: german(t.assign(Fähre="Möwe")).encode("cp1252"),
    "old Mac line ends": lambda t: plain(t).replace("\n", "\r"),
    "a sep line": lambda t: "sep=;\n" + german(t),
    "a title": lambda t: "Crossings, week 3; all lines\nepisode;12\n\n" + german(t),
    "empty rows": lambda t: german(t).replace("WAHR\n", "WAHR\n\n;;;\n  \n"),
    "spaces": lambda t: plain(t, sep="|").replace("|", " | "),
    "capitals": lambda t: plain(t).upper().replace("_", " "),
    "a prefix": lambda t: renamed(t, "^(queue|booked|wind|tide)", r"obs.\1"),
    "numbered from 1": lambda t: renamed(t, r"\d+", lambda match: f"{int(match[0]) + 1:02}"),
    "rows and columns": lambda t: renamed(t, r"booked_(\d+)", as_row_and_column),
    "columns sorted as text": lambda t: plain(t.sort_index(axis=1)),
    "notes and dates": lambda t: plain(t.assign(note='a, "b"\nc', day="1.5.24", load="average")),
    "episodes by name": lambda t: plain(t.assign(episode=[f"day {20 - x}" for x in t.episode])),
    "only labels": lambda t: plain(t.drop(columns="done")),
    "only ends": lambda t: plain(t.drop(columns="episode")),
    "two kinds of end": lambda t: plain(
        t.assign(terminated=t.done & (t.episode < 5), truncated=t.done & (t.episode >= 5)).drop(
            columns=["episode", "done"]
        )
    ),
    "interleaved": lambda t: plain(t.sort_index(key=lambda i: i % ferry.CROSSINGS, kind="stable")),
}


@pytest.mark.parametrize("form", TEXTS)
def test_a_table_gives_the_same_demonstrations_as_any_text(table, form, monkeypatch):
    monkeypatch.setattr("benchmarks.logs.tables.CHUNK", 50)  # as if the table were long
    monkeypatch.setattr("benchmarks.logs.cells.PIECE", 1000)
    text = TEXTS[form](table)
    Path("log.CSV").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert_is_the_ferrys(convert("log.CSV", *FERRY))


def test_a_parquet_file_with_the_episode_as_its_index(table):
    table.set_index("episode").drop(columns="done").to_parquet("log.parquet")
    assert_is_the_ferrys(convert("log.parquet", *FERRY))


def test_a_workbook_with_a_title_notes_numbers_as_text_and_several_sheets(table, refusal):
    table = table.astype(object)
    table.loc[3, "wind"] = str(table.loc[3, "wind"]).replace(".", ",")
    with pd.ExcelWriter("log.xlsx") as book:
        pd.DataFrame(["Kept by the harbour"]).to_excel(book, sheet_name="About")
        table[:36].to_excel(book, sheet_name="May", startrow=3, startcol=1)
        book.sheets["May"]["A2"] = "Crossings"
        book.sheets["May"].insert_rows(9)
        book.book.save("may.xlsx")
        table[36:].to_excel(book, sheet_name="June")
    for sheets in ([], ["--sheets", "July"]):
        assert "['About', 'May', 'June']" in refusal("log.xlsx", *FERRY, *sheets)
    assert len(convert("may.xlsx", *FERRY)["actions"]) == 36
    assert_is_the_ferrys(convert("log.xlsx", *FERRY, "--sheets", "May", "June"))


def test_a_folder_is_read_in_natural_order_with_an_episode_for_each_file(table, capsys):
    Path("logs").mkdir()
    for episode, rows in table.groupby("episode"):
        rows.drop(columns=["episode", "done"]).assign(captain="A").to_csv(f"logs/day{episode}.csv")
    for name in ("~$day1.xlsx", ".~lock.day1.csv#", "._day1.csv", "day12.ods"):
        Path("logs", name).write_text("not a table")
    assert_is_the_ferrys(convert("logs", *FERRY))
    output = capsys.readouterr().out
    for fact in ("day12.ods", "queue_0, queue_1", "captain", "72 rows, 12 episodes"):
        assert output.count(fact) == 1


# --- Numbers ---
@pytest.mark.parametrize(
    ("rows", "flags", "expected"),
    [
        ("1.500;2;0", ["--decimal", "."], [1.5, 2]),
        ("1.500;2;0", ["--decimal", ","], [1500, 2]),
        ("1.500;0,5;0", [], [1500, 0.5]),
        ("1,500;0,5;0", [], [1.5, 0.5]),
        ("1,500;1,000,000;0", [], [1500, 1e6]),
        ("0.125;1.500;0", [], [0.125, 1.5]),
        ("+1.;-.5;0", [], [1, -0.5]),
        ("1'250;1,5e2;0", [], [1250, 150]),
        ("VRAI;No;0", [], [1, 0]),
    ],
)
def test_a_files_other_numbers_or_a_flag_tell_decimals_from_thousands(rows, flags, expected):
    arrays = convert(save(f"obs_0;obs_1;action / {rows}"), *env(), *flags)
    assert arrays["observations"].tolist() == [expected]


COUNTED = " / ".join(f"{i},{2 * i},1" for i in range(1, 7))
REFUSED = {
    f"{HEADER} / 1,2,0 / 1.500,2,0": "row 3, column 'obs_0': '1.500' may have decimals",
    f'{HEADER} / 1,"2,000",0': "row 2, column 'obs_1': '2,000' may have decimals",
    f'{HEADER} / 0.5,0.5,0 / 1,"0,5",0': "row 3, column 'obs_1': '0,5'",
    f"{HEADER},note / 1,5,2,0,": "row 2: the header has 4 cells and this row has 5",
    f"{HEADER},day / 1,2,0,1 / 1,0,2": "row 3: the header has 4 cells and this row has 3",
    f'{HEADER},note / 1,2,0,"open / 1,2,0,x': "row 2: a quote",
    f"Title /  / {HEADER} / 1,2,0 /  / 1,,0": "row 6, column 'obs_1': the cell is empty",
    f"sep=, / {HEADER} / 1,,0": "row 2, column 'obs_1'",
    f'{HEADER},note / 1,2,0,"two / lines" / 1,,0,': "row 3, column 'obs_1'",
    **{f"{HEADER} / 1,{x},0": f"'obs_1': '{x}'" for x in ("NaN", "1e999", "12%", "01.05.2024")},
    f"{HEADER} / 1,1e39,0": "row 2, column 'obs_1': 1e+39",
    f"{HEADER} / 1,2,0 / {HEADER} / 1,2,0": "row 3, column 'obs_0'",
    f"{HEADER} / 1,2,1 / 1,2,3": "row 3, column 'action': 3 is outside",
    f"{HEADER} / 1,2,0.5": "row 2, column 'action': 0.5 is outside",
    f"{HEADER},done / 1,2,0,2": "row 2, column 'done': 2",
    f"{HEADER},episode / 1,2,0,a / 1,2,0,": "row 3, column 'episode': the cell is empty",
    f"{HEADER},episode,done / 1,2,0,7,1 / 1,2,0,7,0": "row 2, column 'done': this mark lies inside",
    f"day,{HEADER} / 1,1,2,0 / Grand Total,1,2,0": "row 3, column 'day': 'Grand Total'",
    f"day,{HEADER} / 1,1,2,0 / Sum,1,2,0 / 2,1,2,0 / Sum,1,2,0": "row 5, column 'day': 'Sum'",
    f"{HEADER} / {COUNTED} / 21,42,1": "row 8, column 'obs_0': the row holds the sums",
    f"1,2,0 / {HEADER} / 1,2,0": "row 1: it holds numbers",
    "1,2,0 / 1,2,0": "no header",
    "obs_0,action / 1,0": "no column 'obs_1'",
    "obs_0,obs_1 / 1,0": "no column 'action'; --actions",
    "x,y,action / 1,2,0": "no column 'obs_0' to 'obs_1'; --observations",
    "obs,action / 1,0": "shape (1,), and the env's space has (2,)",
    f"{HEADER},obs_2 / 1,2,0,3": "'obs_2' is not among",
    f"{HEADER},obs_1.1 / 1,2,0,3": "'obs_1.1' is not among",
    f"{HEADER},Obs 1 / 1,2,0,3": "columns 2 and 4",
    f"{HEADER},done,done / 1,2,0,0,1": "columns 4 and 5",
    f"{HEADER},reward_0,reward_1 / 1,2,0,0,1": "several rewards",
    f"{HEADER},mask / 1,2,0,1": "1 entries: expected 3",
    HEADER: "no rows",
    "": "is empty",
}


@pytest.mark.parametrize("text", REFUSED)
def test_a_refusal_names_the_file_the_place_and_the_cause(text, refusal):
    line = refusal(save(text), *env())
    assert line.startswith("error: log.csv") and REFUSED[text] in line


@pytest.mark.parametrize("value", [datetime.date(2024, 5, 1), "#DIV/0!", "=A1", None])
def test_a_workbooks_cell_with_no_number_is_refused_by_its_row(value, refusal):
    book = openpyxl.Workbook()
    for row in ([], ["Title"], HEADER.split(","), [1, 2, 0], [], [1, value, 0]):
        book.active.append(row)
    book.save("log.xlsx")
    assert "log.xlsx, sheet 'Sheet', row 6, column 'obs_1': " in refusal("log.xlsx", *env())


@pytest.mark.parametrize("cell", [1.0, "1", datetime.date(2024, 5, 1)])
def test_a_gap_or_a_date_in_a_parquet_file_is_refused(cell, refusal):
    pd.DataFrame({"obs_0": [cell, None], "obs_1": 1, "action": 0}).to_parquet("log.parquet")
    assert f"row {2 if cell in (1, '1') else 1}, column 'obs_0'" in refusal("log.parquet", *env())


def test_a_header_in_another_encoding_is_named_as_the_cause(refusal):
    Path("log.csv").write_bytes("Höhe,action\n1,0\n".encode("cp1252"))
    assert "UTF-8" in refusal("log.csv", "--observations", "Höhe")


# --- Spaces and flags ---
def test_flags_name_the_columns_and_then_no_env_is_needed(refusal):
    log = save("Week,T2,T1,Price (EUR),Order,Gain / a,2,1,9.5,4,1 / a,4,3,8.5,0,2 / b,6,5,7,1,4")
    flags = ["--actions", "order", "--rewards", "Gain", "--episode", "Week"]
    assert "['Order'] cannot be both" in refusal(log, "--observations", "T", "Order", *flags)
    arrays = convert(log, "--observations", "Price (EUR)", "T", *flags)
    assert arrays["observations"].tolist() == [[9.5, 1, 2], [8.5, 3, 4], [7, 5, 6]]
    assert arrays["actions"].tolist() == [4, 0, 1] and arrays["episode_returns"].tolist() == [3, 4]


NESTED = "arm_pos_0,arm_pos_1,arm_pos2_0,arm_pos2_1,obs_action,action / 1,2,3,4,2,1"
RENAMED = [*env("tuple"), "--observations", "1=x,y"]


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (",0,1,2 / 0,0,1,1", ["--observations", "1", "0", "--actions", "2"], {"": [1, 0]}),
        ("obs,obs_1,obs_0,action / 9,2,1,1", [], {"": [1, 2]}),
        ("obs_0,obs_1_0,obs_1_1,action / 4,7,8,1", env("tuple"), {"/0": 4, "/1": [7, 8]}),
        ("obs_0,y,x,action / 4,7,8,1", RENAMED, {"/0": 4, "/1": [8, 7]}),
        (NESTED, env("nested"), {"/arm/pos": [1, 2], "/arm/pos2": [3, 4], "/action": 2}),
    ],
)
def test_each_part_gets_its_own_columns_in_order(text, flags, expected):
    row = {name: x[0].tolist() for name, x in convert(save(text), *flags).items() if x.ndim}
    seen = {f"observations{key}": value for key, value in expected.items()}
    assert row == seen | {"actions": 1, "episode_starts": True}


def test_a_gap_in_the_numbers_a_missing_key_and_an_unknown_choice_are_refused(refusal):
    assert "no column 'obs_2'" in refusal(save("obs_0,obs_1,obs_3,action / 1,2,3,0"))
    log = save("obs_0,x,y,action / 5,7,8,0")
    assert "KEY=COLUMN,COLUMN" in refusal(log, *env("tuple"), "--observations", "x")
    assert "column 'obs_0': 5 is outside" in refusal(log, *RENAMED)


def test_box_actions_are_refused_beyond_their_bounds_or_clipped(refusal):
    log = save(f"{HEADER} / 1,2,0.1 / 1,2,-0.3")
    line = refusal(log, *env(action="dial"))
    assert "row 3, column 'action': -0.3 is outside the space: expected -0.1 to 0.1" in line
    actions = convert(log, *env(action="dial"), "--clip-actions")["actions"]
    np.testing.assert_array_equal(actions, np.float32([[0.1], [-0.1]]), strict=True)


@pytest.mark.parametrize(
    ("spaces", "header", "mask", "good", "bad"),
    [
        (env(), HEADER, "110", "1", "2"),
        (env("masked"), "seen_0,seen_1,action", "110", "1", "2"),
        (env(action="lanes"), "obs_0,obs_1,action_0,action_1", "11101", "1,2", "1,1"),
        (env(action="lanes"), "obs_0,obs_1,action_0,action_1", "111101", "1,2", "1,1"),
    ],
)
def test_masks_are_kept_and_must_allow_the_action(spaces, header, mask, good, bad, refusal):
    header += "".join(f",action_mask_{i}" for i in range(len(mask)))
    first = f"{header} / 1,2,{good},{','.join(mask)}"
    line = refusal(save(f"{first} / 1,2,{bad},{','.join(mask)}"), *spaces)
    assert "row 3, column 'action" in line and "its mask rules out" in line
    (kept,) = [x for name, x in convert(save(first), *spaces).items() if "mask" in name]
    assert kept.tolist() == [[entry == "1" for entry in mask]]


@pytest.mark.parametrize(
    ("marks", "flags", "episodes"),
    [
        ("env,done / 0,0 / 1,1 / 0,1 / 1,0 / 0,0", [], [[0, 2], [4], [1], [3]]),
        ("env,episode / 0,0 / 1,0 / 0,0 / 1,1", [], [[0, 2], [1], [3]]),
        ("episode / 7 / \N{FULLWIDTH DIGIT SEVEN} / 8", [], [[0, 1], [2]]),
        ("is_first / 0 / 1 / 0", [], [[0], [1, 2]]),
        ("new / 1 / 0 / 1", ["--starts", "new"], [[0, 1], [2]]),
        ("episode,done / 0,1 / 0,0 / 1,0", ["--ends", "done"], [[0], [1], [2]]),
        ("episode,done / 0,1 / 0,0 / 1,0", ["--ignore", "Done"], [[0, 1], [2]]),
    ],
)
def test_rows_are_gathered_and_cut_into_episodes(marks, flags, episodes):
    header, *rows = marks.split(" / ")
    lines = [f"obs,action,{header}", *(f"{i},0,{row}" for i, row in enumerate(rows))]
    arrays = convert(save(" / ".join(lines)), *flags)
    cuts = np.flatnonzero(arrays["episode_starts"])[1:]
    assert [x.tolist() for x in np.split(arrays["observations"], cuts)] == episodes


# --- Files ---
@pytest.mark.parametrize("flags", [FERRY, []])
def test_npz_files_are_joined_with_or_without_an_env(flags):
    for name, rows in {"a.npz": slice(30), "b.npz": slice(30, None)}.items():
        arrays = {key: values[rows] for key, values in ARRAYS.items()}
        np.savez(name, **arrays, format_version=1, env_id="Ferry-v0", infos=np.array([{}]))
    assert_is_the_ferrys(convert("a.npz", "b.npz", *flags))


def test_an_npz_files_last_observation_has_no_action_and_pictures_stay_bytes():
    frames = np.arange(12, dtype=np.uint8).reshape(3, 2, 2, 1)
    np.savez("log.npz", obs=frames, acts=[0, 2])
    for flags in (env("picture"), []):
        seen = convert("log.npz", *flags)["observations"]
        np.testing.assert_array_equal(seen, frames[:2], strict=True)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"actions": [0, 3]}, "row 1, column 'actions': 3"),
        ({"obs": [[0, 0], [0, np.nan]]}, "row 1, column 'obs': nan"),
        ({"obs": np.zeros((4, 2))}, "4 rows"),
        ({"obs": np.zeros((2, 5, 2))}, "shape (5, 2)"),
        ({"actions": ["up", "down"]}, "not numbers"),
        ({"actions": np.array([{}, {}])}, "Object arrays"),
        ({"format_version": 2}, "format_version 2"),
    ],
)
def test_a_bad_npz_file_is_refused(arrays, cause, refusal):
    np.savez("log.npz", **{"obs": np.zeros((2, 2)), "actions": [0, 1]} | arrays)
    assert cause in refusal("log.npz", *env())


def test_with_no_env_an_episode_is_not_taken_for_an_action_of_many_entries(refusal):
    np.savez("log.npz", obs=np.zeros((4, 11, 2)), actions=np.zeros((4, 10), int))
    assert "seem to be (episodes, steps, ...)" in refusal("log.npz")
    np.savez("log.npz", obs=np.zeros((4, 3)), actions=np.zeros((4, 3), int))
    assert convert("log.npz")["actions"].shape == (4, 3)


def test_files_that_do_not_agree_or_hold_one_log_twice_are_refused(refusal):
    log = save(f"{HEADER} / 1,2,0")
    for column, array in [("obs_2", "observations"), ("reward", "rewards")]:
        Path("other.csv").write_text(f"{HEADER},{column}\n1,2,0,3\n")
        assert array in refusal(log, "other.csv")
    assert "twice" in refusal(log, ".")
    pd.read_csv(log).to_parquet("log.parquet")
    assert ".csv and .parquet" in refusal(".")


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet", "log.npz", "log.csv", "log.xls"])
def test_a_file_of_another_kind_is_refused_in_a_line(name, refusal):
    Path(name).write_bytes(b"\xd0\xcf\x11\xe0\0\0\0\1")
    assert refusal(name).startswith(f"error: {name}")


def test_no_input_is_written_over_and_no_other_file_unasked(refusal):
    np.savez("log.npz", obs=np.zeros((2, 2)), actions=[0, 1])
    Path("old.npz").write_text("mine")
    assert "files to read" in refusal(".", "--out", Path("log.npz").resolve(), "--overwrite")
    assert "--overwrite" in refusal("log.npz", "--out", "old.npz")
    assert ".npz" in refusal("log.npz", "--out", "old")
    assert Path("old.npz").read_text() == "mine" and list(np.load("log.npz")) == ["obs", "actions"]


def test_only_tables_need_the_extra(monkeypatch, refusal):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install pandas openpyxl pyarrow" in refusal(save(f"{HEADER} / 1,2,0"))
    np.savez("log.npz", obs=np.zeros((2, 2)), actions=[0, 1])
    assert convert("log.npz")["actions"].tolist() == [0, 1]
