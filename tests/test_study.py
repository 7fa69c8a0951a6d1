"""The Python interface. tests/workflow/test_whole_run.py compares it with the workflow."""

import numpy as np
import pandas as pd
import pytest
import torch

import tiny_models
from concept_directions import fit_directions, read_activations, run_study, steer

PAIRS = [(f"We ate {index} times.", f"It rained for {index} days.") for index in range(30)]
TABLE = pd.DataFrame(PAIRS, columns=["positive", "negative"])
QUICK = {"methods": ["ClassMeans"], "layers": [1], "steering": {"tokens": 3, "doses": []}}


@pytest.fixture
def arguments():
    return tiny_models.build_language_model(), tiny_models.build_tokenizer()


def test_every_form_of_pairs_gives_the_same_directions(arguments, tmp_path):
    TABLE.to_csv(path := tmp_path / "pairs.csv", index=False)
    forms = [
        path,
        str(path),
        TABLE.set_axis(TABLE.index[::-1]),
        pd.DataFrame(PAIRS),
        iter(PAIRS),
        TABLE.to_dict("records"),
    ]
    expected = fit_directions(*arguments, PAIRS, **QUICK)["ClassMeans"][2].write
    for pairs in forms:
        assert np.array_equal(fit_directions(*arguments, pairs, **QUICK)["ClassMeans"][2].write, expected)


def test_class_means_of_all_pairs_is_their_mean_difference(arguments):
    direction = fit_directions(*arguments, PAIRS, use_all_pairs=True, **QUICK)["ClassMeans"][1]
    positive, negative = (read_activations(*arguments, TABLE[side])[1].numpy() for side in TABLE)
    expected = (positive - negative).mean(axis=0)
    assert direction.write / np.linalg.norm(direction.write) == pytest.approx(
        expected / np.linalg.norm(expected), abs=1e-4
    )
    with (
        pytest.raises(ValueError, match="other weights"),
        steer(tiny_models.build_language_model(seed=1), 1, direction.vector),
    ):
        pass


def test_a_table_may_hold_conversations(arguments):
    prompts = [
        [{"role": "system", "content": "Hush."}, {"role": "user", "content": f"Day {index}?"}]
        for index in range(30)
    ]
    study = run_study(*arguments, TABLE.assign(prompt=prompts), "classification", **QUICK)
    assert study.provenance["settings"]["chat_template"] and study.pairs["prompt"].str.contains("Hush.").all()


def test_the_model_is_left_as_it_was_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tiny_models.build_language_model("gpt2")
    # Logits far from zero and an unnamed end token, both of which a study adjusts.
    model.lm_head.weight.data[:, 0], model.transformer.ln_f.bias.data[0] = -8, 32
    model.bfloat16().train().generation_config.eos_token_id = None

    def describe_model():
        modules = [
            (module.training, set(vars(module)), len(module._forward_hooks)) for module in model.modules()
        ]
        return (
            modules,
            model.config.to_dict(),
            model.generation_config.to_dict(),
            list(map(id, model.parameters())),
        )

    before, weights = describe_model(), {name: weight.clone() for name, weight in model.state_dict().items()}
    study = run_study(
        model, tiny_models.build_tokenizer(), PAIRS, stability={"costs": ["euclidean"]}, **QUICK
    )
    assert len(study.tables["recommendations"]) == 3
    assert describe_model() == before and not list(tmp_path.iterdir())
    assert all(torch.equal(weight, weights[name]) for name, weight in model.state_dict().items())


def test_saving_never_leaves_another_studys_files_beside_the_new_ones(arguments, tmp_path):
    removal = run_study(*arguments, PAIRS, "removal", **QUICK)
    for _ in range(2):
        removal.save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    classification = run_study(*arguments, PAIRS[1:], "classification", **QUICK)
    with pytest.raises(ValueError, match=r"removal\.csv is not of this study"):
        classification.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
    with pytest.raises(ValueError, match=r'not tested.*target="steering"'):
        classification.recommended("steering")
    assert (
        classification._repr_html_().count("Not tested yet")
        == str(classification).count("Not tested yet")
        == 2
    )
    assert (tmp_path / "report.html").read_text().count("Not tested yet") == 1


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        (PAIRS, {"target": "everything"}, "`target` must be one of"),
        (PAIRS, {"layer": 1}, "Did you mean `layers`"),
        (PAIRS, {"layers": [9]}, "names layer 9"),
        (PAIRS, {"dtype": "bfloat16"}, "`model` is in torch.float32"),
        (PAIRS, {"dataset": "everyday"}, "as `pairs`"),
        ([], {}, "`pairs` is empty"),
        (["ab", "cd"], {}, r"`pairs\[0\]` must be"),
        ([*PAIRS, ("We ate.", None)], {}, "^`pairs`, row 31"),
        (7, {}, "not int"),
    ],
)
def test_a_bad_argument_is_named_before_the_model_runs(arguments, pairs, options, message):
    arguments[0].model.register_forward_hook(lambda *_: pytest.fail("the model ran"))
    with pytest.raises(ValueError, match=message):
        run_study(*arguments, pairs, **options)


@pytest.mark.parametrize("sample", [False, True])
def test_testing_only_the_best_layers_changes_no_row_and_no_choice(arguments, sample):
    steering = {"tokens": 3, "sample": sample}
    settings = {"methods": ["ClassMeans", "PCA"], "judge": "none"}
    default, complete = (
        run_study(
            *arguments, PAIRS, "steering", steering=steering | {"test_all": test_all}, **settings
        ).tables
        for test_all in (False, True)
    )
    keys = ["method", "layer", "split", "strength"]
    for name in ("steering", "dose_response", "recommendations"):
        index = ["use"] if name == "recommendations" else keys
        actual, expected = (tables[name].set_index(index) for tables in (default, complete))
        pd.testing.assert_frame_equal(actual, expected.loc[actual.index], atol=1e-3)
    tested = [
        tables["steering"].query("split == 'test' and method != 'Random'") for tables in (default, complete)
    ]
    assert list(map(len, tested)) == [2, 2 * 3]
