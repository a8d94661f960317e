"""Converting HDR frames to SDR (ITU-R BT.2100, BT.2087 and BT.2408).

FFmpeg's own conversion takes seconds to set up for each size, and older builds lack it.
"""

import functools

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageFilter

PQ, HLG = 16, 18  # FFmpeg's AVCOL_TRC_SMPTE2084 and AVCOL_TRC_ARIB_STD_B67

_WHITE = 203.0  # reference white, in cd/m²
_KNEE = 0.5  # relative to reference white; higher values are compressed, not clipped
_GAMMA = 2.4
_LEVELS = 52  # of each channel in the table, so that every fifth byte value is exact
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)

Colours = Float[np.ndarray, "colours 3"]


def apply_tone_mapping(
    frame: UInt8[np.ndarray, "height width 3"], transfer: int
) -> UInt8[np.ndarray, "height width 3"]:
    """Convert a frame whose `transfer` characteristic is PQ or HLG. Return any other unchanged."""
    if transfer not in (PQ, HLG):
        return frame
    return np.array(Image.fromarray(frame).filter(_build_lut(transfer)))


@functools.cache
def _build_lut(transfer: int) -> ImageFilter.Color3DLUT:
    signal = np.indices((_LEVELS,) * 3).reshape(3, -1).T[:, ::-1] / (_LEVELS - 1)  # red is fastest
    light = _decode_pq(signal) if transfer == PQ else _decode_hlg(signal)
    light = (light @ _TO_BT709.T / _WHITE).clip(0)
    peak = light.max(axis=1, keepdims=True).clip(_KNEE)
    excess = (peak - _KNEE) / (1 - _KNEE)
    light *= (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak
    return ImageFilter.Color3DLUT(_LEVELS, (light ** (1 / _GAMMA)).astype(np.float32))


def _decode_pq(signal: Colours) -> Colours:
    root = signal ** (32 / 2523)
    ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
    return 10_000 * ratio ** (8192 / 1305)


def _decode_hlg(signal: Colours) -> Colours:
    """Return the linear light of an HLG `signal` on a display of 1000 cd/m²."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * (scene @ _LUMINANCE)[:, None] ** 0.2
