import zipfile
from datetime import datetime

import openpyxl
import pytest

import lpmdp
from lpmdp import ModelError

HEADER = ["state", "action", "next_state", "probability", "cost"]
ROWS = [["good", "run", "good", 0.9, 0], ["good", "run", 7, 0.1, 1200.5], [7, "fix", "good", 1, 9]]
TEXT = "\n".join(",".join(map(str, row)) for row in [HEADER, *ROWS])


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


SAME = {
    "clean": [HEADER, *ROWS],
    "title": [["Pumps"], [], ["Made up", datetime(2024, 1, 1)], HEADER, *ROWS],
    "empty rows": [HEADER, [], ROWS[0], [" "], *ROWS[1:], [], [""]],
    "margin": [[None, None, *row] for row in [HEADER, *ROWS]],
    "header words": [["State", "ACTION", "Next\nState", "Prob.", "Cost ($)"], *ROWS],
    "typed as text": [HEADER, *([f"{cell} " for cell in row] for row in ROWS)],
    "mixed": [HEADER, [*ROWS[0][:3], "90%", 0], [*ROWS[1][:2], "7", "1/10", "$1,200.50"], ROWS[2]],
}


@pytest.mark.parametrize("variant", SAME)
def test_a_workbook_is_read_as_its_csv(workbook, write, variant):
    mdp = lpmdp.read_excel(workbook(Model=SAME[variant]), discount=0.9)
    assert mdp == lpmdp.read_csv(write(TEXT), discount=0.9)
    assert mdp.costs.tolist() == pytest.approx([120.05, 9])


def test_sheets_by_name_or_position(workbook):
    log = [["state", "action", "cost"], ["good", "run", 2], [7, "fix", 4], ["good", "run", 4]]
    path = workbook(Notes=[["About pumps"]], Model=[HEADER, *ROWS], Log=log)
    with pytest.raises(ModelError, match="other sheets are 'Model', 'Log'.*sheet='Model'"):
        lpmdp.read_excel(path, sheet=0, discount=0.9)
    with pytest.raises(ModelError, match="no sheet 'Modle'.*Did you mean 'Model'"):
        lpmdp.read_excel(path, sheet="Modle", discount=0.9)
    mdp = lpmdp.read_excel(path, sheet="model", discount=0.9)
    assert lpmdp.read_excel(path, discount=0.9) == mdp
    assert lpmdp.read_observations(path, mdp, sheet=2).mean.tolist() == [3, 4]
    with pytest.warns(UserWarning, match="row 4 of sheet 'Log'"):
        assert lpmdp.read_experience(path, sheet="Log").values.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([7, "fix", "good", 1, "#DIV/0!"], "cost on row 4 of sheet 'Model' .*#DIV/0!"),
        ([7, "#REF!", "good", 1, 9], "action is missing .#REF!. on row 4"),
        ([7, "fix", "good", datetime(2024, 1, 3), 9], "probability on row 4 .*2024-01-03"),
        ([7, "fix", "good", True, 9], "probability on row 4 .*True"),
        ([7, "fix", "good", 1, "=4+5"], "cost on row 4 .*formula"),
    ],
)
def test_bad_cells_are_refused_by_row(workbook, row, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.read_excel(workbook(Model=[HEADER, *ROWS[:2], row]), discount=0.9)


def test_a_damaged_or_older_workbook(workbook):
    path = workbook(Model=[HEADER, *ROWS])
    for content in (path.read_bytes()[:900], b"\xd0\xcf\x11\xe0" + bytes(600)):
        path.write_bytes(content)
        with pytest.raises(ModelError, match="cannot be read as an .xlsx workbook"):
            lpmdp.read_excel(path, discount=0.9)


def test_a_workbook_that_unpacks_too_far_is_refused(workbook):
    path = workbook(Model=[HEADER, *ROWS])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/large.xml", bytes(2**23))
    with pytest.raises(ModelError, match="100 times its size"):
        lpmdp.read_excel(path, discount=0.9)


def test_a_stray_cell_far_from_the_table_is_refused(workbook):
    path = workbook(Model=[HEADER, *ROWS * 300, {"XFD": "stray"}])
    with pytest.raises(ModelError, match="row 902.*stray cell"):
        lpmdp.read_excel(path, discount=0.9)


BY_ACTION = {
    "run": [["state", "cost", "good", "worn"], ["good", 0, 0.9, 0.1], ["worn", 4, 0, 1]],
    "notes": [["Made up"]],
    "fix": [["Repairs"], ["State", "good", "Cost ($)"], ["good", 1, 9], ["worn", 1, 9]],
}


def test_a_sheet_for_each_action(workbook):
    path = workbook(**BY_ACTION)
    with pytest.raises(ModelError, match=r"sheet=\['run', 'fix'\].*sheet='run'"):
        lpmdp.read_excel(path, discount=0.9)
    mdp = lpmdp.read_excel(path, sheet=["run", "fix"], discount=0.9)
    assert lpmdp.solve(mdp).values == pytest.approx([7.431193, 15.688073])
    assert lpmdp.read_excel(path, sheet="run", discount=0.9).actions == ("go",)
    path = workbook(**BY_ACTION | {"fix": [*BY_ACTION["fix"], ["worn", 1, "x"]]})
    with pytest.raises(ModelError, match="row 5 of sheet 'fix'"):
        lpmdp.read_excel(path, sheet=["run", "fix"], discount=0.9)


def test_a_bare_matrix_for_each_action(workbook):
    path = workbook(run=[[0.9, 0.1], [0, 1]], fix=[[1, 0], [1, 0]])
    with pytest.raises(ModelError, match="headed alike"):
        lpmdp.read_excel(path, discount=0.9)
    mdp = lpmdp.read_excel(path, sheet=["run", "fix"], discount=0.9)
    assert mdp.transitions.toarray().tolist() == [[0.9, 0.1], [1, 0], [0, 1], [1, 0]]


def test_a_sheet_for_each_machine(workbook):
    log = [["state", "action", "cost"], ["a", "x", 1], ["b", "x", 2], ["a", "x", 1]]
    path = workbook(A=log, B=log)
    with pytest.raises(ModelError, match="headed alike"):
        lpmdp.read_experience(path)
    with pytest.raises(ModelError, match="'sheet': 'episode'"):
        lpmdp.read_experience(path, sheet=["A", "B"])
    steps = lpmdp.read_experience(path, sheet=[0, 1], columns={"sheet": "episode"}, cut_short=True)
    assert steps.episodes.tolist() == [0, 0, 1, 1]


def test_a_hidden_sheet_and_an_escaped_return(workbook, write):
    path = workbook(
        Old=[HEADER, [7, "fix", 7, 1, 1]], New=[HEADER, *ROWS[:2], [7, "fix", "good_x000D_", 1, 9]]
    )
    book = openpyxl.load_workbook(path)
    book["Old"].sheet_state = "hidden"
    book.active = 1
    book.save(path)
    assert lpmdp.read_excel(path, discount=0.9) == lpmdp.read_csv(write(TEXT), discount=0.9)
    assert lpmdp.read_excel(path, sheet="Old", discount=0.9).states == (7,)
