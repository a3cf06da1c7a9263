"""An independent simulated microscope, in plain numpy with none of multiled's code."""

import numpy as np
from scipy import ndimage
from support import STEP, channel_map

OPTICS = {"na": 0.1, "pitch": 4, "height": 80, "wavelength": 530, "pixel_size": 1.6}


def specimen(side, phase=0.4, absorption=0.1, grain=1.5, seed=0):
    random = np.random.default_rng(seed)
    textures = ndimage.gaussian_filter(
        random.normal(size=(2, side, side)), (0, grain, grain), mode="wrap"
    )
    first, second = textures / textures.std()
    return np.exp(absorption * first + 1j * phase * second)


def grid_places(rows, cols, order="raster", center=None, pitch=4):
    """Return each channel's (x, y) in mm from the optical axis."""
    center = ((rows - 1) / 2, (cols - 1) / 2) if center is None else center
    row, col = np.indices((rows, cols))
    xy = np.empty((rows * cols, 2))
    xy[channel_map(rows, cols, order)] = np.stack([col - center[1], row - center[0]], -1) * pitch
    return xy


def sines(xy, orientation="right-down", rotation=0, height=80):
    """Return (down, right) in the image. As right + 1j * up, counter-clockwise is a product."""
    across, along = (complex(STEP[way][1], -STEP[way][0]) for way in orientation.split("-"))
    place = (xy[:, 0] * across + xy[:, 1] * along) * np.exp(1j * np.radians(rotation))
    place = place / np.sqrt(abs(place) ** 2 + height**2)
    return np.stack([-place.imag, place.real], axis=1)


def pictures(field, upsample, directions, defocus=0, photons=None, seed=0, **optics):
    """Filter the whole field for each LED, and take its intensity at the pixels' middles."""
    optics = {**OPTICS, **optics}
    wavelength, step = optics["wavelength"] / 1000, optics["pixel_size"] / upsample
    down, across = (np.fft.fftfreq(side, step) for side in field.shape)
    to_middle = np.exp(1j * np.pi * (down[:, None] + across) * step * (upsample - 1))
    spectrum, stack = np.fft.fft2(field) * to_middle, []
    for row, col in directions / wavelength:
        squares = (down[:, None] - row) ** 2 + (across - col) ** 2
        inside = squares <= (optics["na"] / wavelength) ** 2
        passed = np.zeros_like(spectrum)
        passed[inside] = spectrum[inside] * np.exp(
            1j * np.pi * wavelength * defocus * squares[inside]
        )
        stack.append(abs(np.fft.ifft2(passed)[::upsample, ::upsample]) ** 2)
    if photons is None:
        return np.array(stack)
    return np.random.default_rng(seed).poisson(np.array(stack) * photons) / photons


def scattered_likeness(one, other):
    """Return the correlation of two complex fields less their means, whatever their phases."""
    one, other = (np.asarray(field) - np.asarray(field).mean() for field in (one, other))
    return abs(np.vdot(one, other)) / np.linalg.norm(one) / np.linalg.norm(other)
