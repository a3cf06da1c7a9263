"""Finds each source's target or mask among some files."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from multiled.datasets._import.fields import Sources, short_names
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option
from multiled.transforms._base.text import as_it_looks

# A name within another begins and ends where a word or a number does: s1 is not in s10.
_TOKENS = re.compile(r"[0-9]+|[^\W\d_]+|.", re.DOTALL)
# A word, or a number or its sign with the word that it follows and its place after that.
_Part = tuple[str, int, str]
# What a file is called, by the option that names it.
NOUNS = {"targets": "target", "cells": "mask"}


def spellings_of_source(path: Path) -> list[Path]:
    """Return a source's path in full, and then without one after another of its suffixes."""
    bare = path if path.is_dir() and path.suffix.lower() != ".zarr" else path.with_suffix("")
    is_double = bare.suffix.lower() in (".ome", ".companion")
    return [path, bare, bare.with_suffix("") if is_double else bare]


def paired_by_name(files: Sequence[Path], sources: Sources, what: str) -> tuple[list[int], str]:
    """Return which of a folder's files go with the acquisitions in turn, and how that was found."""
    matches, ties = _by_name(files, sources)
    if not ties and all(len(found) == 1 for found in matches):
        return [found[0] for found in matches], "by name"
    if (order := _by_what_varies(files, sources)) and not _names_contradict(matches, order):
        return order, "by name"
    # One stack for all the sources, or a numbered series for the fields of one.
    is_series = len({re.sub("[0-9]+", "0", file.stem) for file in files}) == 1
    numbers = [tuple(map(int, re.findall("[0-9]+", file.stem))) for file in files]
    if len(files) == 1 or (len(matches) == 1 and is_series and len(set(numbers)) == len(files)):
        return sorted(range(len(files)), key=numbers.__getitem__), "in order"
    raise _unpaired(files, sources, matches, what)


def paired_as_listed(files: Sequence[Path], sources: Sources, what: str) -> tuple[list[int], str]:
    """Pair targets that the user listed: as they come, unless their names say otherwise."""
    order = list(range(len(files)))
    if len(files) != len(sources.names) or len(set(files)) < len(files):
        return order, "as listed"
    matches, ties = _by_name(files, sources)
    if not ties and all(len(found) == 1 for found in matches):
        return [found[0] for found in matches], "by name"
    if _names_contradict(matches, order):
        raise _unpaired(files, sources, matches, what)
    named = _by_what_varies(files, sources) or order
    at = next((at for at in order if named[at] != at), _named_after_another(files, sources))
    if at is not None:
        raise InputError(
            f"As listed, the source {sources.names[at]} would get the {NOUNS[what]} "
            f"{files[at].name}, which their names contradict. List the {NOUNS[what]}s in the "
            "sources' order."
        )
    return order, "as listed"


def _named_after_another(files: Sequence[Path], sources: Sources) -> int | None:
    """Return a file that holds another source's name and not its own, whatever their folders."""

    def spaced(path: Path) -> str:
        return f" {' '.join(_tokens(spellings_of_source(path)[-1].name))} "

    names = [spaced(paths[0]) for paths in sources.paths]
    distinct = set(names)
    for at, (text, own) in enumerate(zip(map(spaced, files), names, strict=True)):
        if len(distinct) < len(names) and own not in text and any(map(text.__contains__, distinct)):
            return at
    return None


def _tokens(name: str) -> tuple[str, ...]:
    """Cut a name into words, numbers and marks. Only a hyphen, maybe a sign, is a mark apart."""
    return tuple(
        piece.lstrip("0") or "0" if piece.isdigit() else "_" if piece in " /:." else piece
        for piece in _TOKENS.findall(as_it_looks(name))
    )


def _source_names(sources: Sources) -> list[list[str]]:
    """Return what each acquisition can be called in a target's name."""
    names = []
    for file, position, _, (path, *_), others in zip(*sources, strict=True):
        stem = file.removesuffix(path.name) + spellings_of_source(path)[-1].name
        names.append([stem] if position is None else [f"{stem}:{position}", position, stem])
        names[-1] += [spellings_of_source(other)[-1].name for other in others]
    return names


def _by_name(files: Sequence[Path], sources: Sources) -> tuple[list[list[int]], bool]:
    """Return the files that hold each acquisition's name, and whether any holds two alike.

    A file belongs to the longest name within its own, and one of just that name comes first.
    """
    owners = collections.defaultdict(set)
    for number, names in enumerate(_source_names(sources)):
        for name in names:
            owners[_tokens(name)].add(number)
    # The name of a file with several positions tells none of them.
    owner = {name: min(numbers) for name, numbers in owners.items() if len(numbers) == 1}
    exact: list[list[int]] = [[] for _ in sources.names]
    within: list[list[int]] = [[] for _ in sources.names]
    has_ties = False
    for number, file in enumerate(files):
        pieces = _tokens(spellings_of_source(file)[-1].name)
        for length in range(len(pieces), 0, -1):
            spans = (pieces[at : at + length] for at in range(len(pieces) - length + 1))
            if found := {owner[span] for span in spans if span in owner}:
                has_ties |= len(found) > 1
                if len(found) == 1:
                    (exact if length == len(pieces) else within)[found.pop()].append(number)
                break
    matches = [own or others for own, others in zip(exact, within, strict=True)]
    return matches, has_ties and not all(exact)


def _names_contradict(matches: Sequence[Sequence[int]], order: Sequence[int]) -> bool:
    return any(found and found != [index] for found, index in zip(matches, order, strict=True))


def _by_what_varies(files: Sequence[Path], sources: Sources) -> list[int] | None:
    """Pair names one to one by what is left without the parts that all of their own side share."""
    targets = [
        name.removesuffix(file.name) + spellings_of_source(file)[-1].name
        for name, file in zip(short_names(files), files, strict=True)
    ]
    own = [names[0] for names in _source_names(sources)]
    sides = [list(map(_parts, names)) for names in (own, targets)]
    shared = [set(side[0]).intersection(*side) for side in sides]

    def key(parts: list[_Part], of_all: set[_Part]) -> tuple[object, ...]:
        left = [part for part in parts if part not in of_all]
        numbers = [part for part in left if part[2]]
        # A number goes by its word if both sides use that, as in slide1_pos2 and pos2_slide1.
        by_word = {part for part in numbers if all((part[0], 0, "") in side for side in shared)}
        others = [part for part in numbers if part not in by_word]
        # Only one word may differ. Nothing says which number of c2_r1 is which of row1_col2.
        return (
            [word for word, _, number in left if not number],
            sorted(by_word),
            [(word if word != others[0][0] else "", number) for word, _, number in others],
        )

    ours, theirs = (
        [repr(key(parts, of_all)) for parts in side]
        for side, of_all in zip(sides, shared, strict=True)
    )
    places = {name: place for place, name in enumerate(theirs)}
    is_one_to_one = len(places) == len(files) and sorted(ours) == sorted(theirs)
    return [places[name] for name in ours] if is_one_to_one else None


def _parts(name: str) -> list[_Part]:
    parts: list[_Part] = []
    word, place, tokens = "", 0, _tokens(name)
    for token, following in zip(tokens, (*tokens[1:], ""), strict=True):
        if token.isalpha():
            word, place = token, 0
            parts.append((word, 0, ""))
        elif token.isdigit() or (token == "-" and following.isdigit()):
            parts.append((word, place, token))
            place += token.isdigit()
    return parts


def _unpaired(
    files: Sequence[Path], sources: Sources, matches: list[list[int]], what: str
) -> InputError:
    number = next((index for index, found in enumerate(matches) if len(found) != 1), 0)
    found = ", ".join(files[index].name for index in matches[number]) or "none"
    return InputError(
        f"{files[0].parent} needs exactly one {NOUNS[what]} named after the source "
        f"{sources.names[number]}, and has {found}. Rename the files, or pass {option(what)} "
        "once for each source, in their order."
    )
