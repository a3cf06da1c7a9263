"""The optics of an LED-array microscope, in plain torch on any device."""

from multiled.transforms._base.publishing import publish as _publish
from multiled.transforms.optics._calibrate import Calibration, CalibrationError, calibrate
from multiled.transforms.optics._camera import Camera
from multiled.transforms.optics._learned_illumination import LearnedIllumination
from multiled.transforms.optics._reconstruct import Reconstruction, reconstruct
from multiled.transforms.optics._render import render

__all__ = [
    "Calibration",
    "CalibrationError",
    "Camera",
    "LearnedIllumination",
    "Reconstruction",
    "calibrate",
    "reconstruct",
    "render",
]
_publish(__name__, __all__)
