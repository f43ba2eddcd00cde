"""Every kernel that the wheel holds, against PyTorch: forward, backward, the KV cache, features.

What the wheel's options left out must raise an error. A wrong result in its place fails the test.
"""

import collections
import itertools
import re

import torch
from flash_attn import flash_attn_func, flash_attn_with_kvcache

LEFT_OUT = "left out the kernel|build does not support"
SIZES = (32, 64, 80, 96, 128, 160, 192, 224, 256)
HEADS = 4


def reference(q, k, v, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None):
    scores = torch.einsum("bqhd,bkhd->bhqk", q.float(), k.float()) / q.shape[-1] ** 0.5
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    keys = torch.arange(k.shape[1], device="cuda")
    behind = keys[-q.shape[1] :, None] - keys  # The last query is level with the last key.
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[:, None, None] * behind.abs()
    if causal:
        scores = scores.masked_fill(behind < 0, -torch.inf)
    if window_size[0] >= 0:
        scores = scores.masked_fill(behind > window_size[0], -torch.inf)
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v.float())


def random_inputs(batch, size, dtype):
    shape = (batch, 300, HEADS, size)
    return [torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True) for _ in "qkv"]


def attention(size, dtype, batch=32, **features):
    """Yields once for each pass that agrees."""
    inputs = random_inputs(batch, size, dtype)
    ours, expected = flash_attn_func(*inputs, **features), reference(*inputs, **features)
    torch.testing.assert_close(ours.float(), expected, rtol=2e-2, atol=2e-2)
    yield
    upstream = torch.randn_like(ours)
    gradients = torch.autograd.grad(ours, inputs, upstream)
    wanted = torch.autograd.grad(expected, inputs, upstream.float())
    torch.testing.assert_close(gradients, wanted, rtol=5e-2, atol=5e-2)
    yield


def kv_cache(size, dtype, new):
    """Append `new` tokens to a cache that holds the rest, as decoding does."""
    q, k, v = (each.detach() for each in random_inputs(2, size, dtype))
    held = k.shape[1] - new
    caches = k.clone(), v.clone()
    for cache in caches:
        cache[:, held:] = 0
    latest = [each[:, held:] for each in (q, k, v)]
    ours = flash_attn_with_kvcache(latest[0], *caches, *latest[1:], cache_seqlens=held, causal=True)
    expected = reference(latest[0], k, v, causal=True)
    torch.testing.assert_close(ours.float(), expected, rtol=2e-2, atol=2e-2)
    torch.testing.assert_close(caches, (k, v))
    yield


def dropout(size, dtype):
    """With values of one, each output is the kept share of a row's weights, scaled back up."""
    q, k, v = random_inputs(32, size, dtype)
    ours = flash_attn_func(q, k, torch.ones_like(v), dropout_p=0.5).float()
    assert abs(ours.mean() - 1) < 0.02 and ours.std() > 0.02
    yield


def trials(size, dtype):
    for causal, batch in itertools.product((False, True), (2, 32)):
        yield "attention", attention(size, dtype, batch, causal=causal)  # 2 goes to split kernels.
    yield "kv-cache", kv_cache(size, dtype, new=1)
    yield "kv-cache", kv_cache(size, dtype, new=7)
    yield "dropout", dropout(size, dtype)
    yield "local", attention(size, dtype, causal=True, window_size=(50, 0))
    slopes = 0.5 ** torch.arange(4, 4 + HEADS, device="cuda")
    yield "alibi", attention(size, dtype, alibi_slopes=slopes)
    yield "softcap", attention(size, dtype, softcap=2.0)


torch.manual_seed(0)
agreed, refused = collections.Counter(), collections.Counter()
for size, dtype in itertools.product(SIZES, (torch.float16, torch.bfloat16)):
    for name, trial in trials(size, dtype):
        try:
            for _ in trial:
                agreed[name] += 1
        except RuntimeError as error:
            if not re.search(LEFT_OUT, str(error)):
                raise
            refused[name] += 1
        except TypeError as error:  # An old version lacks the feature.
            if "unexpected keyword" not in str(error):
                raise
if not agreed["attention"]:
    print("the wheel holds no forward kernel")
    raise SystemExit(77)  # Not run.
print(f"agree with PyTorch: {dict(agreed)}; left out: {dict(refused)}")
