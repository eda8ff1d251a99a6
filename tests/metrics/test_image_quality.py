import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from gausslock.metrics.image_quality import compute_psnr, compute_ssim


def test_psnr_is_per_image():
    ground_truth = torch.zeros(1, 2, 3, 4, 4)
    images = ground_truth + torch.tensor([0.1, 0.01])[:, None, None, None]
    assert compute_psnr(images, ground_truth)[0].tolist() == pytest.approx([20, 40])


def compute_reference_ssim(a, b):
    """Eq. 13 of Wang et al. (2004), with an 11 x 11 window and mirrored borders."""

    def blur(image):
        return gaussian_filter(image, (0, 1.5, 1.5), mode="mirror", radius=(0, 5, 5))

    mean_a, mean_b = blur(a), blur(b)
    variances = blur(a * a) - mean_a**2 + blur(b * b) - mean_b**2
    covariance = blur(a * b) - mean_a * mean_b
    luminance = (2 * mean_a * mean_b + 0.01**2) / (mean_a**2 + mean_b**2 + 0.01**2)
    return (luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean()


def test_ssim_matches_its_definition_for_each_image():
    rng = np.random.default_rng(0)
    clean = gaussian_filter(rng.random((2, 3, 24, 24)), (0, 0, 1, 1))
    noisy = clean + rng.normal(size=clean.shape) * np.array([0.02, 0.1])[:, None, None, None]
    actual = compute_ssim(*(torch.tensor(images[None]).float() for images in (noisy, clean)))
    expected = [compute_reference_ssim(*pair) for pair in zip(noisy, clean, strict=True)]
    assert expected[0] > expected[1] + 0.3
    assert actual[0].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("size", [8, 32])
def test_ssim_matches_torchmetrics(size):
    from torchmetrics.functional.image import structural_similarity_index_measure

    generator = torch.Generator().manual_seed(0)
    clean, noise = torch.rand(2, 4, 3, size, size, generator=generator)
    noisy = 0.7 * clean + 0.3 * noise
    expected = structural_similarity_index_measure(noisy, clean, data_range=1.0, reduction="none")
    torch.testing.assert_close(
        compute_ssim(noisy[None], clean[None])[0], expected, atol=1e-4, rtol=0
    )
