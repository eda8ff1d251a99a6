"""PSNR and SSIM of images from 0 to 1."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

# The mean squared rounding error of 8-bit ground truth. It keeps the PSNR of an empty view finite.
MIN_SQUARED_ERROR = 1 / 255**2 / 12
# The window and the stabilising constants of Wang et al. (2004).
SSIM_SIGMA, SSIM_RADIUS, SSIM_C1, SSIM_C2 = 1.5, 5, 0.01**2, 0.03**2

ColorImages = Float[Tensor, "batch view 3 size size"]
Metric = Callable[[Tensor, Tensor], Tensor]
"""Maps images and their ground truth to one value per image."""


def compute_psnr(images: ColorImages, ground_truth: ColorImages) -> Float[Tensor, "batch view"]:
    error = (images - ground_truth).square().flatten(2).mean(2)
    return -10 * error.clamp_min(MIN_SQUARED_ERROR).log10()


def compute_ssim(images: ColorImages, ground_truth: ColorImages) -> Float[Tensor, "batch view"]:
    """Wang et al. (2004), with an 11 x 11 Gaussian window of standard deviation 1.5."""
    # A variance is a small difference of two means, which TensorFloat-32 would not resolve.
    dtype = torch.float64 if images.is_cuda else torch.float32
    window = _create_window_matrix(images.shape[-1]).to(images.device, dtype)

    def compute_local_mean(values: Tensor) -> Tensor:
        return window @ values @ window.T

    first, second = images.to(dtype), ground_truth.to(dtype)
    first_mean, second_mean = compute_local_mean(first), compute_local_mean(second)
    mean_product, mean_squares = first_mean * second_mean, first_mean**2 + second_mean**2
    covariance = compute_local_mean(first * second) - mean_product
    variances = compute_local_mean(first**2 + second**2) - mean_squares
    luminance = (2 * mean_product + SSIM_C1) / (mean_squares + SSIM_C1)
    structure = (2 * covariance + SSIM_C2) / (variances + SSIM_C2)
    return (luminance * structure).flatten(2).mean(2).to(images.dtype)


@cache
def _create_window_matrix(size: int) -> Float[Tensor, "size size"]:
    """Return the matrix that filters one axis with the window, reflecting at the borders."""
    matrix = gaussian_filter1d(np.eye(size), SSIM_SIGMA, axis=0, mode="mirror", radius=SSIM_RADIUS)
    return torch.from_numpy(matrix)
