"""Self-attention, with a CPU kernel for sixteen narrow heads: one head per vector lane."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from gausslock.simd.kernels import compile_inline, compile_kernel, launch_kernel
from gausslock.simd.lanes import (
    LANE_COUNT,
    broadcast_scalar,
    clamp_min,
    exp2,
    load_vector,
    store_vector,
)

# PyTorch's matrix products are faster for wider heads.
MAX_HEAD_DIM = 8
LOG2_E = math.log2(math.e)
# A softmax weight under 2^-60 of the largest is negligible; the clamp avoids denormals.
MIN_EXPONENT = -60.0
QUERY, KEY, VALUE = range(3)


def compute_attention(
    qkv: Float[Tensor, "batch token 3 head channel"],
) -> Float[Tensor, "batch token head channel"]:
    head_count, head_dim = qkv.shape[-2:]
    if (
        qkv.is_cpu
        and head_count == LANE_COUNT
        and head_dim <= MAX_HEAD_DIM
        and qkv.dtype != torch.float64
    ):
        heads_last = qkv.permute(0, 2, 1, 4, 3).float().contiguous()
        return _NarrowHeadAttention.apply(heads_last).mT.to(qkv.dtype)
    return F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2)


class _NarrowHeadAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, qkv: Float[Tensor, "batch 3 token channel head"]) -> Tensor:
        output = qkv.new_zeros(qkv[:, VALUE].shape)
        normalisers = qkv.new_empty(*output.shape[:2], 2, LANE_COUNT)
        launch_kernel(_run_forward, len(qkv), (0,) * qkv.shape[3], qkv, output, normalisers)
        context.save_for_backward(qkv, output, normalisers)
        return output

    @staticmethod
    def backward(context: Any, d_output: Tensor) -> Tensor:
        qkv, *saved = context.saved_tensors
        d_qkv = torch.zeros_like(qkv)
        launch_kernel(
            _run_backward, len(qkv), (0,) * qkv.shape[3], qkv, *saved, d_output.contiguous(), d_qkv
        )
        return d_qkv


@compile_inline
def _compute_dot(a: np.ndarray, i: int, b: np.ndarray, j: int, head_dim: int) -> Any:
    result = broadcast_scalar(0)
    for c in range(head_dim):
        result = result + load_vector(a, i * head_dim + c) * load_vector(b, j * head_dim + c)
    return result


@compile_inline
def _add_scaled_row(
    a: np.ndarray, i: int, weight: Any, b: np.ndarray, j: int, head_dim: int
) -> None:
    for c in range(head_dim):
        store_vector(
            a,
            i * head_dim + c,
            load_vector(a, i * head_dim + c) + weight * load_vector(b, j * head_dim + c),
        )


# A tuple's length is part of its type, so each `len(channels)` compiles with unrolled loops.
@compile_kernel
def _run_forward(
    thread_index: int,
    thread_count: int,
    channels: tuple[int, ...],
    qkv: np.ndarray,
    outputs: np.ndarray,
    batch_normalisers: np.ndarray,
) -> None:
    token_count, head_dim = qkv.shape[2], len(channels)
    scale, logits = LOG2_E / math.sqrt(head_dim), np.empty((token_count, LANE_COUNT), np.float32)
    for b in range(thread_index, len(qkv), thread_count):
        query, key, value = qkv[b, QUERY], qkv[b, KEY], qkv[b, VALUE]
        output, normalisers = outputs[b], batch_normalisers[b]
        for i in range(token_count):
            max_logit, weight_sum = broadcast_scalar(-np.inf), broadcast_scalar(0)
            for j in range(token_count):
                logit = _compute_dot(query, i, key, j, head_dim) * scale
                store_vector(logits, j, logit)
                max_logit = clamp_min(max_logit, logit)
            for j in range(token_count):
                weight = exp2(clamp_min(load_vector(logits, j) - max_logit, MIN_EXPONENT))
                weight_sum = weight_sum + weight
                _add_scaled_row(output, i, weight, value, j, head_dim)
            for c in range(head_dim):
                store_vector(
                    output, i * head_dim + c, load_vector(output, i * head_dim + c) / weight_sum
                )
            store_vector(normalisers, 2 * i, max_logit)
            store_vector(normalisers, 2 * i + 1, 1 / weight_sum)


@compile_kernel
def _run_backward(
    thread_index: int,
    thread_count: int,
    channels: tuple[int, ...],
    qkv: np.ndarray,
    outputs: np.ndarray,
    batch_normalisers: np.ndarray,
    d_outputs: np.ndarray,
    d_qkv: np.ndarray,
) -> None:
    token_count, head_dim = qkv.shape[2], len(channels)
    scale, gradient_scale = LOG2_E / math.sqrt(head_dim), 1 / math.sqrt(head_dim)
    for b in range(thread_index, len(qkv), thread_count):
        query, key, value = qkv[b, QUERY], qkv[b, KEY], qkv[b, VALUE]
        d_query, d_key, d_value = d_qkv[b, QUERY], d_qkv[b, KEY], d_qkv[b, VALUE]
        output, normalisers, d_output = outputs[b], batch_normalisers[b], d_outputs[b]
        for i in range(token_count):
            max_logit = load_vector(normalisers, 2 * i)
            inverse_sum = load_vector(normalisers, 2 * i + 1)
            mean_gradient = _compute_dot(d_output, i, output, i, head_dim)
            for j in range(token_count):
                logit = _compute_dot(query, i, key, j, head_dim) * scale - max_logit
                weight = exp2(clamp_min(logit, MIN_EXPONENT)) * inverse_sum
                d_score = (
                    weight
                    * (_compute_dot(d_output, i, value, j, head_dim) - mean_gradient)
                    * gradient_scale
                )
                _add_scaled_row(d_value, j, weight, d_output, i, head_dim)
                _add_scaled_row(d_key, j, d_score, query, i, head_dim)
                _add_scaled_row(d_query, i, d_score, key, j, head_dim)
