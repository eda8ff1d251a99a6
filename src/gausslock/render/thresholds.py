"""The thresholds of the 3DGS rasterizer that LGM was trained with."""

NEAR = 0.2
"""Gaussians at this depth or less are dropped."""
BLUR_VARIANCE = 0.3
"""Added to every footprint, in square pixels, so that none falls between pixels."""
FRUSTUM_MARGIN = 1.3
"""The projection is linearised no farther off axis than this many half fields of view."""
MIN_ALPHA = 1 / 255
"""A Gaussian with a lower alpha is skipped at that pixel, and gets no gradient from it."""
MAX_ALPHA = 0.99
MIN_TRANSMITTANCE = 1e-4
"""Compositing stops before the Gaussian that would take the transmittance below this."""
BOUNDS_SLACK = 0.01
"""Widens a splat's bounds, in pixels, so that rounding never loses a pixel at the cut-off."""
