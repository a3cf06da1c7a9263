"""Dates and times of day, as cameras and scripts put them into the names of files."""

from __future__ import annotations

import re

_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12][0-9]|3[01])"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_YEAR, _HOUR, _SIXTY = r"(?:19|20)[0-9]{2}", r"(?:2[0-3]|[01]?[0-9])", r"[0-5][0-9]"
_DATE = "|".join(
    [
        rf"{_YEAR}[-_.]?{_MONTH}[-_.]?{_DAY}",
        rf"[0-3]?[0-9][-_.][0-3]?[0-9][-_.]{_YEAR}",
        rf"(?:[0-3]?[0-9][-_. ]?{_MONTH_NAME}|{_MONTH_NAME}[-_. ]?[0-3]?[0-9],?)[-_. ]?{_YEAR}",
    ]
)
_CLOCK = "|".join(
    [
        *(rf"{_HOUR}{mark}{_SIXTY}{mark}{_SIXTY}" for mark in (r"\.", ":", "-", "_")),
        rf"{_HOUR}h{_SIXTY}m(?:in)?{_SIXTY}",
    ]
)
_PACKED_CLOCK = rf"(?:2[0-3]|[01][0-9]){_SIXTY}{_SIXTY}(?:[0-9]{{3}}){{0,3}}"
_SINCE_1970 = r"1[0-9]{9}(?:[0-9]{3}){0,3}"
_TIME_AFTER_DATE = rf"(?:t|[-_. ]*(?:at[_ ])?)(?:{_CLOCK}|{_PACKED_CLOCK}|{_HOUR}[-.:h]{_SIXTY})"
# In 3_12_05_41 the time is the last three numbers.
_LONE_CLOCK = rf"(?<![0-9]\.)(?:{_CLOCK})(?![-_][0-9]{{2}}(?![0-9]))"
_MOMENT = (
    rf"(?<![0-9])(?:(?:{_DATE})(?:{_TIME_AFTER_DATE})?|{_LONE_CLOCK}|{_PACKED_CLOCK}|{_SINCE_1970})"
    r"(?![0-9])"
)
_ENDING = r"(?:s(?![a-z]))?(?:[\s_-]?[ap]m(?![a-z])|z(?![a-z0-9])|\+[0-9]{2}:?[0-9]{2}(?![0-9]))?"

# For names in lower case. A number after the seconds may be a part of a second, or an LED's, so
# there is a pattern for each reading, the longest first.
TIMESTAMPS = [
    re.compile(_MOMENT + fraction + _ENDING)
    for fraction in (r"(?:[.,][0-9]+|[-_](?:[0-9]{3}){1,3}(?![0-9]))?", "")
]
