"""Draws 20,902 Chinese characters in eleven fonts, as black-and-white images of 48 × 48 pixels.

    python examples/glyph_images.py glyphs.npz

Needs pillow, fonttools and the fonts that docs/benchmarks/pytorch.md lists. Takes two minutes.
"""

import sys
from pathlib import Path

import numpy as np
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFont

CHARACTERS = [chr(code) for code in range(0x4E00, 0x9FA6)]
FONTS = {
    "train": "NotoSansCJK-Regular.ttc NotoSansCJK-Bold.ttc NotoSerifCJK-Regular.ttc "
    "NotoSerifCJK-Bold.ttc TW-Kai-98_1.ttf TW-Sung-98_1.ttf HanaMinA.ttf wqy-zenhei.ttc",
    "test": "ukai.ttc LXGWWenKai-Regular.ttf wqy-microhei.ttc",
}


def glyphs(name):
    """Each character that the font has: its pixels, eight to a byte, and its class."""
    path = next(Path("/usr/share/fonts").rglob(name), None) or sys.exit(f"no font {name}")
    has, font = TTFont(path, fontNumber=0).getBestCmap(), ImageFont.truetype(path, 56)
    for label, character in enumerate(CHARACTERS):
        page = Image.new("L", (80, 80))
        ImageDraw.Draw(page).text((40, 40), character, 255, font, "mm")
        if ord(character) in has and (box := page.getbbox()):
            ink = np.array(page.resize((44, 44), Image.Resampling.BILINEAR, box)) > 90
            yield np.packbits(np.pad(ink, 2)), label


if __name__ == "__main__":
    out, arrays = sys.argv[1], {}
    for part, names in FONTS.items():
        drawn = [glyph for name in names.split() for glyph in glyphs(name)]
        arrays[f"{part}_images"], arrays[f"{part}_labels"] = zip(*drawn, strict=True)
    np.savez_compressed(out, **arrays)
