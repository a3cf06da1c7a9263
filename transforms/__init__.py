"""LED geometry, and transforms that respect it."""

from multiled.transforms._crop import CenterCrop, RandomCrop
from multiled.transforms._illuminate import Illuminate
from multiled.transforms._layout import LedLayout
from multiled.transforms._learned import LearnedIllumination
from multiled.transforms._noise import DetectorNoise
from multiled.transforms._normalize import Normalize
from multiled.transforms._quantize import Quantize
from multiled.transforms._select import SelectLeds
from multiled.transforms._shift import RandomShift, Shift
from multiled.transforms._turn import Flip, RandomDihedral, Rot90

__all__ = [
    "CenterCrop",
    "DetectorNoise",
    "Flip",
    "Illuminate",
    "LearnedIllumination",
    "LedLayout",
    "Normalize",
    "Quantize",
    "RandomCrop",
    "RandomDihedral",
    "RandomShift",
    "Rot90",
    "SelectLeds",
    "Shift",
]
