"""Prefill and decode with a paged KV cache and Llama's grouped heads, against PyTorch's attention.

FlashInfer is forbidden to compile, so each kernel must come from the wheel.
"""

import json
import os
from importlib import resources

import torch

os.environ["FLASHINFER_DISABLE_JIT"] = "1"
import flashinfer

QUERY_HEADS, KV_HEADS, PAGE, PAGES = 32, 8, 16, 5
LENGTH = PAGE * PAGES - 3
built = json.loads(resources.files("flashinfer_jit_cache").joinpath("built.json").read_text())
workspace = torch.zeros(128 * 2**20, dtype=torch.uint8, device="cuda")
torch.manual_seed(0)


def indices(*values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def check(size, dtype):
    cache = torch.randn(PAGES, 2, PAGE, KV_HEADS, size, dtype=dtype, device="cuda")
    queries = torch.randn(LENGTH, QUERY_HEADS, size, dtype=dtype, device="cuda")
    pages = indices(0, PAGES), indices(*range(PAGES)), indices(LENGTH % PAGE)
    shape = QUERY_HEADS, KV_HEADS, size, PAGE

    keys, values = (cache[:, part].flatten(0, 1)[:LENGTH] for part in (0, 1))
    by_head = [each.float().transpose(0, 1) for each in (queries, keys, values)]
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = attend(*by_head, is_causal=True, enable_gqa=True).transpose(0, 1)

    prefill = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace)
    prefill.plan(indices(0, LENGTH), *pages, *shape, causal=True, q_data_type=dtype)
    torch.testing.assert_close(prefill.run(queries, cache).float(), expected, rtol=0.02, atol=0.02)

    for tensor_cores in (False, True):
        decode = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace, use_tensor_cores=tensor_cores
        )
        decode.plan(*pages, *shape, q_data_type=dtype)
        last = decode.run(queries[-1:], cache).float()
        torch.testing.assert_close(last, expected[-1:], rtol=0.02, atol=0.02)


for size in built["options"]["head_dims"]:
    for name in built["options"]["dtypes"]:
        check(int(size), {"fp16": torch.float16, "bf16": torch.bfloat16}[name])
        print(f"head size {size}, {name}: prefill and decode agree with PyTorch")

if "sampling" in built["options"]["ops"]:
    probabilities = torch.rand(4, 1000, device="cuda").softmax(-1)
    tokens = flashinfer.sampling.top_k_sampling_from_probs(probabilities, top_k=1)
    assert tokens.tolist() == probabilities.argmax(-1).tolist()
