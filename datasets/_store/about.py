"""Whose a store's data is. Each step that was told keeps its own record, so none is ever lost."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, cast

from multiled.datasets._formats.tables import read_text
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._store.schema import About, Step
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option

GivenAbout: TypeAlias = PathLike | Mapping[str, Any] | None

_KEYS = {name: name for name in About.__annotations__} | {"license": "licence", "author": "authors"}
# It is read whenever the store is opened, also from a server.
_MOST_CHARACTERS = 100_000


def read_about(given: GivenAbout) -> About | None:
    """Return what a JSON file or a mapping says, less its empty entries."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        where, entries = option("about"), tuple(given.items())
    else:
        where = str(path := as_path(given))
        text = read_text(path)
        try:  # as pairs, since a mapping would keep only the last of a key that is repeated
            entries = json.loads(text, object_pairs_hook=tuple, strict=False)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{where} is no JSON: {error}") from None
    keys = ", ".join(About.__annotations__)
    if not isinstance(entries, tuple):
        raise InputError(f"{where} must hold one JSON object, with some of the keys {keys}")
    found: dict[str, Any] = {}
    for key, value in entries:
        if (name := _KEYS.get(str(key).strip().lower())) is None:
            raise InputError(f"{where} has the key {key!r:.60}, and a store keeps only {keys}")
        if name in found:
            raise InputError(f"{where} gives the {name} twice")
        found[name] = _texts(name, value, where, isinstance(given, Mapping))
    about = {name: found[name] for name in About.__annotations__ if found.get(name)}
    if not about:
        raise InputError(f"{where} gives none of {keys}")
    if len(json.dumps(about, ensure_ascii=False)) > _MOST_CHARACTERS:
        raise InputError(f"{where} is longer than the limit of {_MOST_CHARACTERS} characters")
    return cast(About, about)


def _texts(name: str, value: Any, where: str, is_python: bool) -> str | list[str]:
    is_listed = name == "authors" and isinstance(value, list | tuple if is_python else list)
    texts = [text for text in (value if is_listed else [value]) if text is not None]
    if not all(isinstance(text, str) for text in texts):
        wanted = "a list of names, each in quotes" if name == "authors" else "text, in quotes"
        raise InputError(f"In {where}, the {name} must be {wanted}")
    texts = [*filter(None, map(str.strip, texts))]
    return texts if name == "authors" else "".join(texts)


def abouts_of(history: Sequence[Step]) -> list[About]:
    """Return each different record, the earliest first."""
    found = [step["about"] for step in history if "about" in step]
    return [about for number, about in enumerate(found) if about not in found[:number]]


def about_lines(about: About) -> Iterator[tuple[str, str]]:
    """Yield each entry's name and text. Authors' names may have commas of their own."""
    entries: Mapping[str, Any] = about
    for name in About.__annotations__:
        if name in entries:
            text = "; ".join(entries[name]) if name == "authors" else entries[name]
            yield "DOI" if name == "doi" else name, " ".join(text.split())
