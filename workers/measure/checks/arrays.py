"""Compares arrays and images within a tolerance."""

import math
import re
import warnings
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from workers.common.errors import CodeError
from workers.common.text import number
from workers.protocol.expectations import FileExpectation

_MOST_VALUES = 50_000_000


def load(path: Path, dtype: str | None) -> NDArray[Any]:
    """Loads raw little-endian values if `dtype` is given; otherwise a .npy file, an image, or numbers as text."""
    try:
        if dtype:
            values = np.frombuffer(path.read_bytes(), np.dtype(dtype).newbyteorder("<"))
        else:
            with path.open("rb") as file:
                is_npy = file.read(6) == b"\x93NUMPY"
            # Mapped, so that a header that lies about the size allocates nothing.
            values = np.load(path, mmap_mode="r", allow_pickle=False) if is_npy else _image_or_text(path)
    except (ValueError, OSError, EOFError, SyntaxError, TokenError, Image.DecompressionBombError) as error:
        raise CodeError(f"cannot be read as an array or an image: {error}") from error
    if values.dtype.kind not in "biuf" or not 0 < values.size <= _MOST_VALUES:
        raise CodeError(f"must hold from 1 to {_MOST_VALUES:,} real numbers")
    return values


def _image_or_text(path: Path) -> NDArray[Any]:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=("PNG", "PPM", "BMP", "JPEG", "TIFF", "WEBP")) as image,
        ):
            if image.width * image.height > _MOST_VALUES:
                raise ValueError("the image is too large")
            return np.asarray(image.convert("RGB") if image.mode == "P" else image)
    except UnidentifiedImageError:
        pass
    try:
        return np.array([float(word) for word in re.findall(r"[^\s,;\[\]]+", path.read_text("utf-8-sig"))])
    except ValueError:
        raise ValueError("it is not .npy, an image or a list of numbers; give dtype if it is raw") from None


def difference(expect: FileExpectation, ours: NDArray[Any], theirs: NDArray[Any]) -> tuple[bool, str]:
    """Returns whether two arrays agree within the tolerance, and a description of how they differ."""
    if ours.shape != theirs.shape:
        return False, f"its shape is {ours.shape}, not {theirs.shape}"
    head, other = np.atleast_1d(ours).astype(np.float64), np.atleast_1d(theirs).astype(np.float64)
    # NaN agrees with nothing, itself included: two broken kernels are not a match.
    if count := int(np.count_nonzero(np.isnan(head) | (np.isinf(head) & (head != other)))):
        return False, f"{count:,} of its {head.size:,} values are NaN or infinite"
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.nan_to_num(np.where(head == other, 0, np.abs(head - other)), nan=np.inf, posinf=np.inf)
        if expect.psnr_db is not None:
            decibels = _psnr(float(np.mean(errors**2)), _peak(theirs, other))
            return decibels >= expect.psnr_db, f"PSNR is {decibels:.1f} dB; expected at least {expect.psnr_db:g}"
        allowed = expect.atol + expect.rtol * np.abs(np.where(np.isfinite(other), other, 0))
    if not (outside := errors > allowed).any():
        return True, f"the largest difference is {number(float(errors.max()))}"
    worst = np.unravel_index(np.argmax(np.where(outside, errors, -1)), errors.shape)
    return False, (
        f"{np.count_nonzero(outside):,} of {head.size:,} values are outside the tolerance; at {list(map(int, worst))}"
        f" it has {head[worst]:.7g}, not {other[worst]:.7g}"
    )


def _peak(original: NDArray[Any], values: NDArray[np.float64]) -> float:
    """The peak value for PSNR: the range of 8- and 16-bit pixels, or else the reference's largest magnitude."""
    if original.dtype.kind == "u" and original.dtype.itemsize <= 2:
        return float(np.iinfo(original.dtype).max)
    return float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0


def _psnr(mean_square: float, peak: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(mean_square) if mean_square else math.inf
