import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention, silu

from concept_directions.models.optimized.kernels import Kernel
from concept_directions.models.optimized.onednn import OneDNNLinear, mark_decoding


def draws(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).bfloat16()


@pytest.mark.parametrize("shared_part", [0, 40])
def test_bfloat16_attention_stays_exact_even_on_large_scores(shared_part):
    query, key, value = draws(3, 2, 4, 32, 64)
    key = key + shared_part * key[0, 0, 0]
    exact = scaled_dot_product_attention(query.float(), key.float(), value.float())
    assert (Kernel(64**-0.5)(query, key, value, None) - exact).norm() < 0.006 * exact.norm()


@pytest.mark.parametrize("tokens", [1, 96, 97, 250])
@pytest.mark.parametrize("softcap", [None, 1e4])
def test_causal_attention_in_blocks_equals_torchs(tokens, softcap):
    query, key, value = draws(2, 10, tokens, 16).split([6, 2, 2], dim=1)
    exact = scaled_dot_product_attention(
        query.float(), key.float(), value.float(), is_causal=True, enable_gqa=True
    )
    assert (Kernel(0.25, softcap).attend_causally(query, key, value) - exact).norm() < 0.01 * exact.norm()


@mark_decoding()
@pytest.mark.parametrize("row_count", [3, 200])
@pytest.mark.parametrize("is_avx2", [False, True])
def test_onednn_layers_equal_torchs_before_and_after_their_weights_are_reordered(row_count, is_avx2):
    layer, inputs = torch.nn.Linear(16, 24).requires_grad_(False), draws(1, row_count, 16).float()
    optimized, expected = OneDNNLinear(layer, reorder=True), layer(inputs)
    optimized._is_avx2 = is_avx2
    for _ in range(5):
        torch.testing.assert_close(optimized(inputs, apply_silu=True), silu(expected))
        torch.testing.assert_close(optimized.multiply_output(expected, inputs), expected**2)
