"""The weights for which the golden files in ../shared/reference hold upstream's output."""

import zlib

import numpy as np
import torch


def create_fixture_weights(shapes):
    return {
        key: torch.from_numpy(_sample_weight(key, shape)).float() for key, shape in shapes.items()
    }


def _sample_weight(key, shape):
    noise = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    if len(shape) >= 2:
        return noise / np.sqrt(np.prod(shape[1:]))
    return 0.1 * noise + key.endswith("weight")
