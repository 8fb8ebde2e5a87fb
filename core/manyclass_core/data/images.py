"""Images, which rows hold as the bytes of their files."""

import io
import mimetypes
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from manyclass_core.data.checks import located, refusing
from manyclass_core.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more, and hands some of those to other programs.
_FORMATS = "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM"
_MOST_PIXELS = 80_000_000
# Encoders scale the shorter side to some hundred pixels, which would make a sliver enormous.
_MOST_ASPECT = 200


def is_image_name(path: str | Path) -> bool:
    """Also of formats that are not read, whose files must be named and not passed over."""
    return (mimetypes.guess_file_type(path)[0] or "").startswith("image/")


def content_of_image(cell: Any, root: str | None) -> bytes:
    """From bytes, a path, a Pillow image, or Hugging Face's pair of bytes and path. It is checked.

    A relative path starts from `root`, or failing that from the working folder.
    """
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if hasattr(cell, "getexif"):
        cell.save(file := io.BytesIO(), "TIFF", exif=cell.getexif())
        cell = file.getvalue()
    if isinstance(cell, str | os.PathLike) and cell:
        if root is None:
            raise InputError("an image must be given as its bytes here, not as a path")
        with located(cell), refusing("cannot be read", OSError, ValueError):
            if not (path := next(filter(Path.is_file, (Path(root, cell), Path(cell))), None)):
                raise InputError("no such file")
            decoded(content := path.read_bytes(), thumbnail=True)
            return content
    if not cell:
        return b""
    if not isinstance(cell, bytes):
        raise InputError(f"expected an image, not {type(cell).__name__}")
    decoded(cell, thumbnail=True)
    return cell


def decoded(content: bytes, thumbnail: bool = False) -> Image:
    """Upright, in RGB, and on white where it is transparent. A `thumbnail` may be smaller."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError as error:
        raise InputError("images need: pip install 'manyclass[encoders]'") from error
    with refusing("a broken image", Exception):  # Each format's decoder has errors of its own.
        try:
            image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        except UnidentifiedImageError as error:
            raise InputError(f"not an image in any of {', '.join(_FORMATS)}") from error
        short, long = sorted(image.size)
        if short * long > _MOST_PIXELS or long > _MOST_ASPECT * short:
            limits = f"{_MOST_PIXELS:,} pixels, and sides of 1 to {_MOST_ASPECT}"
            raise InputError(
                f"the image is {image.width} × {image.height}; the limits are {limits}"
            )
        if thumbnail:
            image.draft(None, (1, 1))
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")
