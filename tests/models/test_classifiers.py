import pytest
import torch
import transformers

import tiny_models
from concept_directions.errors import UserError
from concept_directions.models.classifiers import TextModel
from concept_directions.models.optimized.text_models import FIRST_TOKEN_CLASSIFIERS
from tiny_models import TEXTS


def compute_unbatched_log_odds(model, tokenizer):
    with torch.no_grad():
        logits = [model(torch.tensor([tokens])).logits[0].float() for tokens in tokenizer(TEXTS)["input_ids"]]
    return torch.stack(logits).softmax(-1)[:, 0].logit().numpy()


def test_the_judge_finds_its_class_by_name_and_ignores_the_batch(tokenizer):
    judge = TextModel(tiny_models.build_classifier(("positive", "neutral", "negative")), tokenizer)
    assert judge.compute_log_odds(TEXTS, "Positive") == pytest.approx(
        compute_unbatched_log_odds(judge.model, tokenizer), abs=1e-4
    )
    with pytest.raises(UserError, match="positive, neutral, negative"):
        judge.compute_log_odds(TEXTS, "happy")


@pytest.mark.parametrize("name", [*sorted(FIRST_TOKEN_CLASSIFIERS), "AlbertForSequenceClassification"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_each_family_matches_its_unmodified_forward_pass(tokenizer, name, dtype, tolerance):
    model_class = getattr(transformers, name)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    torch.manual_seed(0)
    model = model_class(
        model_class.config_class(
            vocab_size=tiny_models.VOCABULARY_SIZE, initializer_range=0.2, pad_token_id=1, **sizes
        )
    ).eval()
    expected = compute_unbatched_log_odds(model, tokenizer)
    assert TextModel(model.to(dtype), tokenizer).compute_log_odds(TEXTS, "LABEL_0") == pytest.approx(
        expected, abs=tolerance
    )


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
@pytest.mark.parametrize("pad_token_id", [None, 1, 7])
def test_decoder_judge_reads_the_last_token_of_each_text(tokenizer, architecture, pad_token_id):
    config = tiny_models.CONFIGS[architecture]()
    config.pad_token_id = pad_token_id
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    log_odds = TextModel(model, tokenizer).compute_log_odds(TEXTS, "LABEL_0")
    assert model.config.pad_token_id == pad_token_id
    assert log_odds == pytest.approx(compute_unbatched_log_odds(model, tokenizer), abs=1e-3)
    assert TextModel(model, tiny_models.build_tokenizer("$A")).compute_log_odds(
        ["", "x"], "LABEL_0"
    ).shape == (2,)


def test_xlnet_judge_reads_no_padding(tokenizer):
    config = transformers.XLNetConfig(vocab_size=320, d_model=32, n_layer=1, n_head=4, initializer_range=0.2)
    model = transformers.XLNetForSequenceClassification(config).eval()
    assert TextModel(model, tokenizer).compute_log_odds(TEXTS, "LABEL_0") == pytest.approx(
        compute_unbatched_log_odds(model, tokenizer), abs=1e-4
    )


@pytest.mark.parametrize(
    ("family", "token_count"), [("Roberta", 32), ("XLMRoberta", 32), ("MPNet", 32), ("Bert", 34)]
)
def test_long_text_is_truncated_to_the_usable_positions(tokenizer, family, token_count):
    model_class = getattr(transformers, f"{family}ForSequenceClassification")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64}
    model = model_class(
        model_class.config_class(vocab_size=320, max_position_embeddings=34, initializer_range=0.2, **sizes)
    ).eval()
    text = " ".join(TEXTS * 3)
    logits = model(torch.tensor([[0, *tokenizer.encode(text)[1 - token_count :]]])).logits[0].tolist()
    assert TextModel(model, tokenizer).compute_log_odds([text], "LABEL_0") == pytest.approx(
        [logits[0] - logits[1]], abs=1e-4
    )
