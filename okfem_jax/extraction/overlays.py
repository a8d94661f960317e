"""Detection of slide overlays that change independently: a speaker's inset, or captions."""

import functools

import numpy as np
from jaxtyping import Bool

from okfem_jax.extraction.thumbnails import INK, Thumbnail

_CAPTION_BAND = 0.2  # the fraction of the height, at the bottom
_MIN_CAPTION_WIDTH = 0.15  # of the frame; a pointer or an exiting object is narrower
_MIN_CONTENT_PIXELS = 60  # foreground pixels outside the overlays; with fewer, no mask applies
_OPENING_SIZE = 5  # pixels; this removes lines of text
_MIN_INSET_SIDE, _MAX_INSET_SIDE, _MAX_INSET_MARGIN = 0.1, 0.45, 0.08  # of the frame's side
_BACKGROUND_NOISE = 4  # intensity levels, in any channel
# The fraction of its bounding box that an inset fills. A block of small text is irregular, and its
# mean difference from the background is below _MAX_TEXT_INK grey levels.
_DISC_FILL, _RECTANGLE_FILL, _MAX_TEXT_INK = 0.7, 0.9, 40

Mask = Bool[np.ndarray, "height width"]


def find_overlays(current: Thumbnail, previous: Thumbnail) -> Mask | None:
    """Return a mask of the overlay pixels in the slides `current` and `previous`, or None.

    An inset is a solid block at the frame's edge that has the same bounds in both. Captions are
    foreground pixels near the bottom that have been replaced.
    """
    if current.ink is None or previous.ink is None:
        return None
    mask = np.zeros(current.ink.shape, bool)
    for box in _find_insets(previous):
        if any(np.abs(np.subtract(box, other)).max() <= 1 for other in _find_insets(current)):
            top, bottom, left, right = box
            mask[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = True
    band = slice(round((1 - _CAPTION_BAND) * len(mask)), None)
    is_replaced = (np.abs(current.grey - previous.grey) > INK) & (previous.ink > INK) & ~mask
    if is_replaced[band].any(axis=0).mean() >= _MIN_CAPTION_WIDTH:
        mask[band] = True
    has_content = (previous.ink[~mask] > INK).sum() >= _MIN_CONTENT_PIXELS
    return mask if has_content and mask.any() else None


@functools.lru_cache(8)
def _find_insets(slide: Thumbnail) -> list[tuple[int, int, int, int]]:
    """Return the (top, bottom, left, right) of each solid block at the edge of a slide."""
    from scipy import ndimage

    assert slide.ink is not None
    background = slide.planes[:, slide.ink <= slide.ink.min()].mean(axis=1)
    is_foreground = np.abs(slide.planes - background[:, None, None]).max(axis=0) > _BACKGROUND_NOISE
    solid = ndimage.grey_opening(is_foreground, _OPENING_SIZE)
    boxes = []
    for rows, columns in ndimage.find_objects(ndimage.label(solid)[0]):
        starts = np.divide((rows.start, columns.start), solid.shape)
        stops = np.divide((rows.stop, columns.stop), solid.shape)
        fill, mean_ink = solid[rows, columns].mean(), slide.ink[rows, columns].mean()
        if (
            _MIN_INSET_SIDE <= (stops - starts).min() <= (stops - starts).max() <= _MAX_INSET_SIDE
            and min(*starts, *(1 - stops)) <= _MAX_INSET_MARGIN
            and fill >= (_DISC_FILL if mean_ink >= _MAX_TEXT_INK else _RECTANGLE_FILL)
        ):
            boxes.append((rows.start, rows.stop, columns.start, columns.stop))
    return boxes
