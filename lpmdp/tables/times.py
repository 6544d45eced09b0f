"""When each row of a log happened, from counts, dates or clock times. pandas parses the dates."""

import re
import warnings
from calendar import day_abbr, day_name, month_abbr, month_name
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, first
from lpmdp._base.errors import ModelError, Option
from lpmdp.tables.cells import MISSING, distinct_cells, number_cells
from lpmdp.tables.table import Header, Table, key_of, spells

if TYPE_CHECKING:
    import pandas as pd

_DAYS_IN = {"year": 365.25, "quarter": 91.3125, "month": 30.4375, "week": 7, "day": 1}
_DAYS_IN |= {"hour": 1 / 24}
_NAMES = {  # each with its number, and the length of its cycle
    name.casefold(): (number, len(names))
    for names in (month_name[1:], month_abbr[1:], day_name[:], day_abbr[:])
    for number, name in enumerate(names, start=1)
}
_COUNT = re.compile(r"[-+\d]\d*[.,]?\d*([eE][-+]?\d+)?")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(?:[^\W\d]+,? )?(\d\d?)[-./ ]+(\d\d?)[-./ ]+(\d{4}|\d\d)\b")
_NO_YEAR = re.compile(r"\d\d?[-/]\d\d?|\d\d?[- ][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?")
_SEASON = re.compile(r"\D*(\d{4}) ?[-/–] ?(?:\d\d)?(\d\d)")  # 2023/24
_CELLS_JUDGED = 500
_ROUND_THE_CLOCK = 24
_SERIAL_OF_1970 = 25_569  # as spreadsheets number the days


class Clock(NamedTuple):
    """A time for each row: NaN where it is blank, and inf where it cannot be read."""

    name: str
    times: Floats
    kind: Literal["count", "date"]  # dates are in days since 1970
    cycle: int = 0  # the period of times that come round again, such as the names of months

    @property
    def is_readable(self) -> bool:
        return not np.isinf(self.times).any() and not np.isnan(self.times).all()


def names_a_time(name: str) -> bool:
    return spells(name, "step") or key_of(name) in _DAYS_IN


def look_like_dates(cells: Sequence[str]) -> bool:
    """Whether a column's first cells are dates or times of day."""
    top = [cell for cell in cells[:5] if cell not in MISSING]
    if not top or any(map(_COUNT.fullmatch, top)) or not all(re.search(r"\d", c) for c in top):
        return False
    return all(map(_TIME_OF_DAY.fullmatch, top)) or bool(np.isfinite(_dates(top, False)).all())


def clocks_of(table: Table, dayfirst: bool | None) -> tuple[Clock | None, Clock | None]:
    """The times that order a log's rows, and those that place them in the calendar.

    They differ where each episode counts its own steps. Columns such as year and month add up.
    """
    if dayfirst not in (None, True, False):
        raise ModelError(f"dayfirst is {dayfirst!r}; give True or False.")
    if "step" not in table:
        return None, None
    header = table.header
    own = clock_of(table, "step", dayfirst)
    clocks = [own]
    if spells(own.name, "step"):
        others = (header.roles[p] for p in table.unused if names_a_time(header.names[p]))
        clocks += [clock_of(table, role, dayfirst) for role in others]
    readable = [clock for clock in clocks if clock.is_readable]
    calendar = _calendar(readable)
    if own.kind == "date" or key_of(own.name) in _DAYS_IN or own.cycle or not own.is_readable:
        return calendar or own, calendar or (None if own.is_readable else own)
    # A count may start again with each episode, and a column `time` may hold durations.
    waits = np.diff(own.times)
    is_stamp = key_of(own.name) in ("date", "datetime", "timestamp")
    is_running = is_stamp or (waits >= 0).all() or (waits <= 0).all()
    return own, calendar or (own if is_running else None)


def possible_dates(table: Table) -> Iterator[Clock]:
    """Each way in which the columns that were read may date the rows. None is refused."""
    header = table.header
    spare = [p for p in table.unused if p in header.roles and look_like_dates(header.sample_of(p))]
    for dayfirst in (True, False) if len(table) else ():
        _, calendar = clocks_of(table, dayfirst)
        yield from [calendar] if calendar else []
        yield from (clock_of(table, header.roles[position], dayfirst) for position in spare)


def may_date(header: Header, position: int) -> bool:
    return names_a_time(header.names[position]) or look_like_dates(header.sample_of(position))


def _calendar(clocks: list[Clock]) -> Clock | None:
    import pandas as pd

    units = {key_of(clock.name): clock for clock in clocks if key_of(clock.name) in _DAYS_IN}
    hour = next((c for c in clocks if c.cycle == _ROUND_THE_CLOCK), units.pop("hour", None))
    dated = [clock for clock in clocks if clock.kind == "date"]
    if dated:
        days = dated[0] if len(dated) == 1 else max(dated, key=lambda c: len(np.unique(c.times)))
    elif "month" in units and "day" in units and not units["day"].cycle:
        fields = {unit: units[unit].times for unit in ("year", "month", "day") if unit in units}
        dates = pd.to_datetime(pd.DataFrame({"year": 2000} | fields), errors="coerce")
        days = Clock(units["day"].name, _in_days(dates), "date")
        days = days if days.is_readable else units["day"]
    elif units:
        coarse, *_, fine = sorted([*units, *units], key=_DAYS_IN.__getitem__, reverse=True)
        days = units[fine]
        # Weeks that run past 53 count on through the years.
        starts_again = np.nanmax(days.times) <= _DAYS_IN[coarse] / _DAYS_IN[fine] + 1
        if coarse != fine and starts_again:
            times = sum(units[unit].times * _DAYS_IN[unit] for unit in (coarse, fine))
            return Clock(days.name, np.asarray(times) / _DAYS_IN[fine], "count")
    else:
        return None
    if hour and (days.kind == "date" or "day" in units) and not (days.times % 1 > 0).any():
        return days._replace(times=days.times + hour.times / _ROUND_THE_CLOCK, cycle=0)
    return None if days.cycle else days


def clock_of(table: Table, role: str, dayfirst: bool | None) -> Clock:
    """The times in one column."""
    name = table.header.name_of(role) or "step"
    column = table.frame[role]
    if column.dtype.kind == "m":
        return Clock(name, column.dt.total_seconds().to_numpy() / 86_400, "count")
    if column.dtype.kind == "M" or str(column.dtype).startswith("period"):
        dates = column if column.dtype.kind == "M" else column.dt.to_timestamp()
        return Clock(name, np.where(dates.isna(), np.nan, _in_days(dates)), "date")
    if column.dtype.kind in "iuf":
        return _counts(name, column.to_numpy(dtype=float, na_value=np.nan))

    codes, cells = distinct_cells(table, role)
    texts = [str(cell).strip() for cell in cells]
    is_filled = np.ones(len(texts) + 1, dtype=bool)
    if not set(MISSING).isdisjoint(texts):
        is_filled[:-1] = [text not in MISSING for text in texts]
        texts = [text for text in texts if text not in MISSING]
    is_filled[-1] = False  # for the rows that have no cell

    def by_row(distinct: Any) -> Floats:
        times = np.full(len(is_filled), np.nan)
        times[is_filled] = distinct
        return times[codes]

    top = texts[:_CELLS_JUDGED]
    if 2 * sum(bool(_COUNT.fullmatch(text)) for text in top) >= len(top):
        with suppress(ModelError):
            return _counts(name, number_cells(table, [role], may_be_blank=True)[role])
        marks = [np.nan if _COUNT.fullmatch(text) else np.inf for text in texts]
        return Clock(name, by_row(marks), "count")
    if all(text.casefold() in _NAMES for text in texts):
        numbers, cycles = zip(*(_NAMES[text.casefold()] for text in texts), strict=True)
        return Clock(name, by_row(numbers), "count", cycles[0])
    if all(map(_TIME_OF_DAY.fullmatch, texts)):
        hours = _ROUND_THE_CLOCK * _dates([f"1970-01-01 {text}" for text in texts], False)
        return Clock(name, by_row(hours), "count", _ROUND_THE_CLOCK)
    seasons: list[Any] = list(takewhile(bool, map(_SEASON.fullmatch, texts)))
    if 1 < len(seasons) == len(texts) and all((int(s[1]) + 1) % 100 == int(s[2]) for s in seasons):
        return Clock(name, by_row([float(season[1]) for season in seasons]), "count")
    numbered = re.fullmatch(r"(\D*)\d+(\D*)", texts[0])  # as in Week 1, Week 2
    if numbered:
        form = re.compile(rf"{re.escape(numbered[1])}(\d+){re.escape(numbered[2])}", re.IGNORECASE)
        found = list(map(form.fullmatch, texts))
        if all(found):
            return Clock(name, by_row([float(each[1]) for each in found if each]), "count")

    cycle = 0
    if _NO_YEAR.fullmatch(texts[0]):  # lend it a leap year
        texts, cycle = [f"{text} 2000" for text in texts], 366
    readings = {way: by_row(days) for way, days in _readings(texts, dayfirst).items()}
    return Clock(name, _settled(table, role, readings), "count" if cycle else "date", cycle)


def _counts(name: str, numbers: Floats) -> Clock:
    """Numbers as they are, unless they are dates: 20240131, 202401 or a spreadsheet's 45322."""
    import pandas as pd

    for form, scale in (("%Y%m%d", 10**4), ("%Y%m", 100)):
        is_in_range = 1900 * scale < numbers.min() <= numbers.max() < 2200 * scale
        if is_in_range and not (numbers % 1).any() and "step" not in key_of(name):
            codes, distinct = pd.factorize(numbers)
            days = _parsed([f"{number:.0f}" for number in distinct], form)[codes]
            if np.isfinite(days).all():
                return Clock(name, days, "date")
    if key_of(name).startswith("date") and numbers.min() > _SERIAL_OF_1970 > numbers.max() / 4:
        return Clock(name, numbers - _SERIAL_OF_1970, "date")
    return Clock(name, numbers, "count")


def _readings(texts: list[str], dayfirst: bool | None) -> dict[str, Floats]:
    """The ways in which a whole column can be read. pandas would decide row by row."""
    iso = _parsed(texts, "ISO8601")
    if np.isfinite(iso).all():
        return {"year first": iso}
    found = [_DAY_AND_MONTH.match(text) for text in texts]
    leading = np.array([(int(f[1]), int(f[2])) if f else (0, 0) for f in found])
    if not leading.any():
        return {"year first": _dates(texts, False)}
    past_twelve = (leading > 12).sum(axis=0)
    ways = [True, False] if not past_twelve.any() else [bool(past_twelve[0] >= past_twelve[1])]
    readings = {}
    for way in ways if dayfirst is None else [dayfirst]:
        days = _day_first(texts, leading[:, 0] > 0) if way else _dates(texts, False)
        month = leading[:, int(way)]
        readings["day first" if way else "month first"] = np.where(month > 12, np.inf, days)
    if dayfirst is None and all(f and len(f[3]) == 2 for f in found):
        # 24-03-15 may start with its year, which the shorter span of dates would betray.
        days = _parsed(["{}-{}-{}".format(*f.groups()) for f in found if f], "%y-%m-%d")
        spans = [np.ptp(r) for r in (days, *readings.values()) if np.isfinite(r).all()]
        if np.isfinite(days).all() and spans[0] < min(spans[1:], default=0):
            readings["year first"] = days
    return readings


def _day_first(texts: list[str], starts_with_day: Any) -> Floats:
    """pandas would also swap the day and month of a date that starts with its year."""
    cells = np.array(texts, dtype=object)
    days = np.empty(len(texts))
    for way in np.unique(starts_with_day).tolist():
        days[starts_with_day == way] = _dates(cells[starts_with_day == way].tolist(), way)
    return days


def _dates(texts: list[str], dayfirst: bool) -> Floats:
    """Days since 1970. One format for all is fast, and the cells that it misses are tried alone."""
    from pandas.tseries.api import guess_datetime_format

    if re.fullmatch(r"\d{4}-?W\d\d", texts[0]):
        return _parsed([f"{text.replace('-', '')}1" for text in texts], "%GW%V%u")
    if re.match(r"Q\d.\d{4}|\d{4}(.Q|[年년])", texts[0]):  # respelt as pandas knows them
        texts = [re.sub(r"(Q\d).(\d{4})|(\d{4}).(Q\d)", r"\2\1\3\4", text) for text in texts]
        texts = [re.sub(r"[年月日년월일] ?", "-", text).rstrip("-") for text in texts]
    if re.fullmatch(r"[A-Za-z]{3}-\d\d", texts[0]):
        # Excel shows January 2024 as Jan-24. Many such numbers to a month would be days.
        is_monthly = len({text[:3] for text in texts}) >= len({text[4:] for text in texts})
        return _parsed(texts, "%b-%y") if is_monthly else np.full(len(texts), np.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a date belies dayfirst, which `_readings` checks
        form = guess_datetime_format(texts[0], dayfirst=dayfirst) or "ISO8601"
        is_swapped = "%d" in form and form[:2] == ("%m" if dayfirst else "%d") and "%m" in form
        days = _parsed(texts, "ISO8601" if is_swapped else form)
        rest = np.flatnonzero(np.isinf(days))
        days[rest] = _parsed([texts[cell] for cell in rest], "mixed", dayfirst)
    return days


def _parsed(texts: list[str], form: str, dayfirst: bool = False) -> Floats:
    import pandas as pd

    cells = pd.Series(texts, dtype=object)
    return _in_days(pd.to_datetime(cells, "coerce", dayfirst, utc=True, format=form, cache=False))


def _in_days(dates: "pd.Series") -> Floats:
    """inf stands for what is no date, and for a date with no year, which pandas puts in year 1."""
    moments = dates.dt.tz_convert(None) if dates.dt.tz else dates
    days = (moments.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return np.where(days > -300 * 365, days, np.inf)


def _settled(table: Table, role: str, readings: dict[str, Floats]) -> Floats:
    """Of readings that put the rows in one order, the most evenly spaced. Others are refused."""
    possible = {way: days for way, days in readings.items() if not np.isinf(days).any()}
    if len(possible) < 2:
        return next(iter((possible or readings).values()))
    (way, days), *others = possible.items()
    order = np.argsort(days, kind="stable")
    for other_way, other_days in others:
        place = first(np.diff(other_days[order]) < 0)
        if place is not None:
            early, late = (table.frame[role].iloc[row] for row in order[place : place + 2])
            raise ModelError(
                f"Read {way}, {early!r} on {table.where(order[place])} comes before {late!r}, but "
                f"read {other_way} it comes after. Write the dates as 2024-01-31, or pass ",
                Option("dayfirst", True),
                " or ",
                Option("dayfirst", False),
                ".",
            )

    def unevenness(days: Floats) -> float:
        waits = np.diff(np.unique(days[np.isfinite(days)]))
        return round(float(waits.max() / waits.min())) if len(waits) else 1

    return min(possible.values(), key=unevenness)


def unreadable(table: Table, clock: Clock) -> str | None:
    """The start of a sentence about the first time that cannot be read, if there is one."""
    row = first(np.isinf(clock.times))
    if row is None:
        return None
    return f"The {clock.name} on {table.where(row)} is no number, nor a date like the others"
