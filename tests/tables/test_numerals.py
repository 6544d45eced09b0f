"""The cell parser gives the number that was meant, or a ModelError."""

import csv
import io
import math
import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lpmdp
from lpmdp import ModelError
from lpmdp.tables.cells import _parse, _tidy


def parsed(text, point):
    return _parse(_tidy(text), point)


@st.composite
def amounts(draw):
    """A number as a person may write it, its decimal mark, and its value."""
    point = draw(st.sampled_from(".,"))
    group = draw(st.sampled_from(["", " ", "\u00a0", "\u202f", "'", ",."[point == ","]]))
    value = Decimal(draw(st.integers(0, 10**11))).scaleb(-draw(st.integers(0, 5)))
    digits = f"{value:,f}".translate({ord(","): group, ord("."): point})
    form = draw(st.sampled_from(["{}", "+{}", "${}", "{} €", "£ {}", "{}%", "{} %", " {} "]))
    negative = draw(st.sampled_from([None, "-{}", "−{}", "-${}", "$-{}", "(${})", "-{} €"]))
    if negative is not None:
        return negative.format(digits), point, -float(value)
    return form.format(digits), point, float(value) / (100 if "%" in form else 1)


@settings(max_examples=300)
@given(amounts())
def test_written_numbers_are_read(amount):
    text, point, value = amount
    assert parsed(text, point) == value


@settings(max_examples=500)
@given(st.text("0123456789.,+-−eE%/$€() '²½٣１x", max_size=8), st.sampled_from(".,"))
def test_any_cell_is_refused_or_keeps_its_digits(text, point):
    number = parsed(text, point)
    if not math.isfinite(number) or re.search("[/½eE]", text):
        return
    whole, _, decimals = text.partition(point)
    digits = ["".join(filter(str.isdecimal, part)) for part in (whole, decimals)]
    size = float("0{}.{}".format(*digits)) / (100 if "%" in text else 1)
    assert number == (-size if re.search("[-−(]", text) else size)
    assert not re.search("[x²]", text)


@pytest.mark.parametrize(
    "text",
    ["1 1/2", "1/0", "10²", "1,2,3", "1.2.3", "12 34", "(5)", "5 kg", "$5%", "1-2", "--5", "True"],
)
def test_what_is_no_plain_number_is_refused(text):
    assert parsed(text, ".") == math.inf


@given(amounts(), st.sampled_from(",;\t"))
def test_a_file_gives_the_number_or_asks_for_the_mark(tmp_path_factory, amount, separator):
    text, point, value = amount
    stream = io.StringIO()
    rows = [["state", "next_state", "probability", "cost"], ["a", "a", "1", text]]
    csv.writer(stream, delimiter=separator).writerows(rows)
    path = tmp_path_factory.getbasetemp() / "amount.csv"
    path.write_bytes(stream.getvalue().encode())
    assert lpmdp.read_csv(path, discount=0, decimal=point).costs[0] == pytest.approx(value)
    if point == separator:
        return  # with commas between cells, 1.200 is taken to have a decimal point
    try:
        assert lpmdp.read_csv(path, discount=0).costs[0] == pytest.approx(value)
    except ModelError as error:
        assert "decimal=" in str(error)
