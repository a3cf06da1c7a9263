"""Text as a reader sees it."""

from __future__ import annotations

import unicodedata

# Dashes, apostrophes, and the Cyrillic letters that look like Latin ones in both cases.
_LOOK_ALIKES = str.maketrans(
    "\u2010\u2011\u2012\u2013\u2014\u2212\u2018\u2019\u0430\u0435\u043e\u0440\u0441\u0445",
    "------''aeopcx",
)


def as_it_looks(text: str) -> str:
    """Return text without what varies in how it is typed, so that look-alikes are equal."""
    text = unicodedata.normalize("NFKC", text).casefold().translate(_LOOK_ALIKES)
    visible = (
        char for char in text if char.isspace() or unicodedata.category(char) not in ("Cc", "Cf")
    )
    return " ".join("".join(visible).split())


def as_category(text: str) -> str:
    """Return what makes two typed names one class or one group. A closing full stop does not."""
    return as_it_looks(text).rstrip(". ") or as_it_looks(text)
