"""What is doubtful about the board of some samples, as sentences to show with their pictures."""

from __future__ import annotations

from multiled.datasets._data.samples import Samples
from multiled.transforms._base.messages import first_few
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.brightness import order_contradiction
from multiled.transforms._ops.led_sets import bright_field_doubt
from multiled.transforms._program.spec import NO_LABEL, BatchSpec
from multiled.transforms.optics._calibrate import scale_doubt


def board_doubts(samples: Samples) -> list[str]:
    layout, doubts = samples.layout, []
    if off_axis := samples.off_axis_fields():
        doubts.append(
            "The board lay otherwise for some fields than for the rest, so patterns of LEDs are "
            f"off centre for them: {first_few(off_axis, 6)}."
        )
    if coordinates.lacks_order(layout):
        doubts.append(
            "The order in which the LEDs were lit is not known, so the frames are not drawn where "
            "their LEDs sit. Run multiled calibrate, or import again with --order."
        )
    if doubt := scale_doubt(layout.leds or layout):
        doubts.append(doubt)
    *_, height, width = samples.stacks.shape
    spec = BatchSpec(layout, (height, width), NO_LABEL, (), samples.brightness())
    if doubt := order_contradiction(spec.measured_bright(), layout):
        doubts.append(f"{doubt} Import again with another --order, or run multiled calibrate.")
    elif layout.leds is None and (doubt := bright_field_doubt(spec)):
        doubts.append(f"The bright field is in doubt: {doubt}")
    return doubts
