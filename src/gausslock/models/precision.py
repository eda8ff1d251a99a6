"""Recognise weights after a conversion to a floating-point dtype of lower precision."""

import hashlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

HALF_DTYPES = (torch.float16, torch.bfloat16)


def hash_weight_signs(weights: Mapping[str, Tensor]) -> str:
    """SHA-256 of the names and sign bits. Rounding keeps the sign bit, even of a value that
    underflows, whereas one optimizer step flips that of some weights near zero."""
    digest = hashlib.sha256()
    for key in sorted(weights):
        digest.update(key.encode())
        digest.update(np.packbits(weights[key].detach().float().signbit().cpu().numpy()).data)
    return digest.hexdigest()


def is_half_precision(weights: Mapping[str, Tensor]) -> bool:
    """Return whether most weights are in tensors that float16 or bfloat16 represents exactly."""
    half_count = sum(
        tensor.numel()
        for tensor in weights.values()
        if any(tensor.to(dtype).to(tensor.dtype).equal(tensor) for dtype in HALF_DTYPES)
    )
    return half_count > sum(tensor.numel() for tensor in weights.values()) / 2
