"""A stand-in for a board with the illuminate firmware, written from the firmware's source."""

from pathlib import Path

import numpy as np

_LONGEST_NAME, _LONGEST_ARGUMENT = 20, 10


def play(path):
    """Return what each step of a file's commands lights: (r, g, b), or None, and {LED: value}."""
    *lines, rest = Path(path).read_bytes().decode("ascii").split("\n")
    assert not rest, "a command is only run at its newline"
    depth, length, sequence, color, shown = None, 0, [], None, []
    for line in lines:
        name, *arguments = line.split(".")
        assert len(name) <= _LONGEST_NAME
        assert all(one.isdigit() and len(one) <= _LONGEST_ARGUMENT for one in arguments)
        # strtol would read a leading zero as octal.
        assert all(one == "0" or one[0] != "0" for one in arguments)
        numbers = list(map(int, arguments))
        if name == "ssbd":
            (depth,) = numbers
        elif name == "ssl":
            (length,), sequence = numbers, []
        elif name == "ssv":
            count, leds, values = numbers[0], numbers[1::2], numbers[2::2]
            assert depth == 8 and len(sequence) < length
            assert 0 < count == len(set(leds)) == len(leds) == len(values)
            assert max(values) < 2**8 and max(leds) < 2**15
            sequence.append(dict(zip(leds, values, strict=True)))
        elif name == "sc":
            assert len(numbers) == 3 and max(numbers) < 2**8
            color = tuple(numbers)
        else:
            assert (name, numbers) == ("sseq", [])
            shown.append((color, sequence[len(shown) % len(sequence)]))
    return shown


def photograph(path, frames):
    """Return a picture for each step, given each LED's frame as frames[colour][LED].

    The colours are red, green and blue, or else there is one.
    """
    return np.stack(
        [
            sum(
                level / 255 * value / 255 * np.asarray(frames[number][led], np.float64)
                for number, level in enumerate(color or (255,))
                for led, value in lit.items()
                if level
            )
            for color, lit in play(path)
        ]
    )
