import pandas as pd
import pytest

from concept_directions.conversations import parse_prompt
from concept_directions.data import store
from concept_directions.errors import UserError


def test_pairs_round_trip(build_dataset, make_pair_table, tmp_path):
    pairs, _ = build_dataset(make_pair_table(20, group=["NA", "007", "null", "1.0"] * 5))
    store.save_pairs(pairs, tmp_path / "p.parquet")
    pd.testing.assert_frame_equal(store.load_pairs(tmp_path / "p.parquet"), pairs)


def test_an_unknown_version_is_rejected(make_pair_table, tmp_path, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(store, "FORMAT_VERSION", "99")
        store.save_pairs(make_pair_table(3), tmp_path / "p.parquet")
    with pytest.raises(UserError, match="has format version 99"):
        store.load_pairs(tmp_path / "p.parquet")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: b"", lambda data: data.replace(b"won", b"wan", 1)]
)
def test_a_damaged_file_is_rejected(make_pair_table, tmp_path, damage):
    path = tmp_path / "p.parquet"
    store.save_pairs(make_pair_table(3), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match="cut off or damaged"):
        store.load_pairs(path)


def test_a_version_1_prompt_is_one_user_message_even_if_it_looks_like_json(
    make_pair_table, tmp_path, monkeypatch
):
    prompts = ["", "Why?", '[{"role": "system", "content": "Hi"}] is what?']
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(store, "FORMAT_VERSION", "1")
        store.save_pairs(make_pair_table(3, prompt=prompts), tmp_path / "p.parquet")
    messages = list(map(parse_prompt, store.load_pairs(tmp_path / "p.parquet")["prompt"]))
    assert messages == [[], *([{"role": "user", "content": text}] for text in prompts[1:])]
