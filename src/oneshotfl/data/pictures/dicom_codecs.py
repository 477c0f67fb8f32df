"""A decoding plugin for pydicom, on imagecodecs.

pydicom's own choice for JPEG Lossless is a package under the GPL, or GDCM, which would also take
over the files that Pillow decodes. This plugin is tried last, so those keep their values.
"""

from contextlib import suppress
from typing import Any

from oneshotfl.common.extras import needed

_JPEG = [f"1.2.840.10008.1.2.4.{number}" for number in (51, 57, 70)]
_JPEG_LS = [f"1.2.840.10008.1.2.4.{number}" for number in (80, 81)]
_JPEG_2000 = [f"1.2.840.10008.1.2.4.{number}" for number in (90, 91, 201, 202, 203)]
_END = b"\xff\xd9"
DECODER_DEPENDENCIES = dict.fromkeys([*_JPEG, *_JPEG_LS, *_JPEG_2000], ("imagecodecs",))


def install(syntax: str) -> None:
    from pydicom.pixels.decoders.base import get_decoder

    if syntax in DECODER_DEPENDENCIES:
        with suppress(ValueError):  # it is there already
            get_decoder(syntax).add_plugin("oneshotfl", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(stream: bytes, runner: Any) -> bytes:
    codecs = needed("imagecodecs", "torch", "DICOM")
    # With this much room, a stream that claims a larger picture than its file does is refused.
    room = bytearray(runner.rows * runner.columns * runner.samples_per_pixel * 4)
    if _END not in stream.rstrip(b"\0\xff")[-16:]:  # decoders would fill in the rest
        raise ValueError("the frame is cut short")
    if runner.transfer_syntax in _JPEG_LS:
        pixels = codecs.jpegls_decode(stream, out=room)
    elif runner.transfer_syntax in _JPEG_2000:
        pixels = codecs.jpeg2k_decode(stream, out=room)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else None  # so that nothing is converted
        pixels = codecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space, out=room)
    if pixels.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the frame is not of the size that the file states")
    runner.set_option("planar_configuration", 0)
    pixels = pixels.astype(runner.pixel_dtype)
    if runner.transfer_syntax in _JPEG_LS:  # whose stream has no sign, and may have more bits
        unused = runner.bits_allocated - runner.bits_stored
        pixels = pixels << unused >> unused
    return bytes(pixels.tobytes())
