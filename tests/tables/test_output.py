import csv
import os
import threading

import numpy as np
import openpyxl
import pandas as pd
import pytest

from lpmdp import ModelError
from lpmdp.tables.output import replacing, write_table

LABELS = ["=1+1", "a\r=1+1", "x;@y", "007", "#N/A", "bell\a", 10**17 + 1, 5, None]
TABLE = pd.DataFrame({"=label": pd.Series(LABELS, dtype=object), "value": [np.inf, *range(8)]})


def test_text_stays_text_in_csv(tmp_path):
    write_table(TABLE, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=label", "'=1+1", *LABELS[1:6], "100000000000000001", "5", ""]


def test_text_stays_text_in_a_workbook(tmp_path):
    write_table(TABLE, tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [cell.data_type for cell in sheet["A"]] == [*"ssssssssnn"]
    assert [sheet[place].value for place in ("A2", "A5", "A8", "A9", "B2", "B4")] == [
        "=1+1",
        "007",
        "100000000000000001",
        5,
        "inf",
        1,
    ]


@pytest.mark.parametrize("name", ["t.xls", "t.JSON", "t.html", "t.docx", "t.py"])
def test_csv_is_not_written_under_another_format_s_name(tmp_path, name):
    with pytest.raises(ModelError, match=r"\.xlsx or \.csv"):
        write_table(TABLE, tmp_path / name)


def test_only_a_workbook_that_lpmdp_wrote_last_is_replaced(tmp_path):
    path = tmp_path / "t.xlsx"
    write_table(TABLE, path)
    write_table(TABLE[:1], path)
    book = openpyxl.load_workbook(path)
    assert book.active.max_row == 2
    book.active["C1"] = "mine"
    book.save(path)
    before = path.read_bytes()
    with pytest.raises(ModelError, match="sheets would be lost"):
        write_table(TABLE, path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "text"), [("t.csv", "SQLite format 3\0"), ("t.txt", "Dear Ann,\n")]
)
def test_a_file_of_another_kind_is_not_replaced(write, name, text):
    path = write(text, name)
    with pytest.raises(ModelError, match="another kind"):
        write_table(TABLE, path)
    assert path.read_text() == text


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failure_leaves_the_old_file(write, tmp_path, failure):
    path = write("old")
    with pytest.raises(type(failure)) as caught, replacing(path) as file:
        file.write(b"new")
        raise failure
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    assert getattr(caught.value, "filename", str(path)) == str(path)


def test_errors_name_the_users_path(write, tmp_path):
    locked = write("old")
    locked.chmod(0o444)
    for path, message in ((locked, "read-only"), (tmp_path, "folder"), (tmp_path / "a/b", "exist")):
        with pytest.raises(OSError, match=message) as caught:
            write_table(TABLE, path)
        assert caught.value.filename == str(path)
    assert locked.read_text() == "old"


@pytest.mark.skipif(os.name != "posix", reason="links, modes and named pipes")
def test_a_link_and_a_mode_are_kept(write, tmp_path):
    path = write("old")
    path.chmod(0o600)
    (tmp_path / "link.csv").symlink_to(path)
    write_table(TABLE[:1], tmp_path / "link.csv")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("'=label,value\n'=1+1,inf\n", 0o600)


@pytest.mark.skipif(os.name != "posix", reason="links, modes and named pipes")
def test_a_named_pipe_is_written_to(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    write_table(TABLE[:1], pipe)
    reader.join(10)
    assert (received, pipe.is_fifo()) == (["'=label,value\n'=1+1,inf\n"], True)
