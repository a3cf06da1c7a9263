"""The library's messages name Python's arguments. Here they come to name a command's flags."""

from __future__ import annotations

import re
from collections.abc import Mapping

_TOKEN = re.compile(
    # A repr or a call is shown as it is, and so is a quoted text.
    r"""(?P<kept> <\w+:[^>]*> | \w\([^)]*\) | (?<!\S)'[^']*' )
    | (?<![^\s(]) (?P<name>[a-z_]+) (?:
        (?P<equals>=) (?P<value> r?'[^']*' | "[^"]*" | -?\w(?:[\w.]*\w)? )? (?![\w/\\])
        | (?=[\s,:]|\.(?!\w)|$)
    )""",
    re.VERBOSE,
)
# A bare name is an ordinary word too, so it is taken for the argument only in these places.
_BEFORE_AN_ARGUMENT = re.compile(r"(?:^|The option |each part of )$")
_AFTER_AN_ARGUMENT = re.compile(r" (?:must|needs|does|describes|applies|is a file|\d)")


def naming_flags(message: str, flags: Mapping[str, str]) -> str:
    """Return a message with each of these arguments as its flag: ``tile=32`` as ``--tile 32``."""

    def translated(token: re.Match[str]) -> str:
        if (flag := flags.get(token["name"] or "")) is None:
            return token[0]
        if token["equals"]:
            return f"{flag}{_as_typed(token['value'])}"
        before, after = message[: token.start()], message[token.end() :]
        is_subject = _BEFORE_AN_ARGUMENT.search(before) and _AFTER_AN_ARGUMENT.match(after)
        return flag if is_subject or "_" in token["name"] else token[0]

    return _TOKEN.sub(translated, message)


def _as_typed(value: str | None) -> str:
    if value in (None, "True"):
        return ""
    text = re.sub(r"""^r?['"]|['"]$""", "", value or "")
    return f" {text}" if re.fullmatch(r"[\w.,-]+", text) else f" '{text}'"
