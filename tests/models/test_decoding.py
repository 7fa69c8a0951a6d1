import pytest
import torch

from concept_directions.models.decoding import build_sampler

DRAW_COUNT = 500


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"min_p": 0.3, "temperature": 0.7},
        {"repetition_penalty": 3.0, "top_k": 0},
        {"no_repeat_ngram_size": 2},
        {"top_p": 0.6, "typical_p": 0.5},
        {"top_h": 0.4},
        {"epsilon_cutoff": 0.03},
        {"eta_cutoff": 0.2},
        {"suppress_tokens": [7], "bad_words_ids": [[5, 9]], "sequence_bias": [[[11], 4.0]]},
    ],
    ids=str,
)
def test_sampler_matches_the_distribution_of_generate_despite_padding(llama, settings):
    llama.lm_head.register_forward_hook(lambda *args: args[2].index_fill(-1, torch.tensor([5, 7, 9]), 4.0))
    llama.generation_config.update(do_sample=True, **settings)
    prompt = torch.tensor([[5, 7, 9, 5]])
    output = llama.generate(
        prompt, max_new_tokens=1, output_scores=True, output_logits=True, return_dict_in_generate=True
    )
    history = torch.tensor([5, 5, 5, 7, 9, 5]).expand(DRAW_COUNT, -1)
    draws = (torch.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT
    tokens = build_sampler(llama)(output.logits[0].expand(DRAW_COUNT, -1), draws, history)
    expected = output.scores[0][0].softmax(-1)
    frequencies = tokens.bincount(minlength=len(expected)) / DRAW_COUNT
    torch.testing.assert_close(frequencies, expected, atol=1.01 / DRAW_COUNT, rtol=0)
