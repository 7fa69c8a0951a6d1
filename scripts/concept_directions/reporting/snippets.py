"""Python code that uses a study's directions, and runs as pasted in the directory where the study was started."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from concept_directions.conversations import format_prompt, parse_prompt

_MAX_EXAMPLE_LENGTH = 600


@dataclass(frozen=True)
class StudyFiles:
    directory: Path
    has_recommendations: bool = True  # recommended.safetensors and erasers.safetensors
    model_record: str | None = None  # the file in which the workflow notes a local model's directory

    def quote_path(self, name: str) -> str:
        return repr((self.directory / name).as_posix())


def build_snippet(
    answer: Mapping[str, Any], files: StudyFiles, provenance: Mapping[str, Any], text: str, prompt: str
) -> str:
    """For a usable `answer`. `text` is a reply to the serialized `prompt` if there is one."""
    use, settings = answer["use"], provenance["settings"]
    if len(text + prompt) > _MAX_EXAMPLE_LENGTH:
        text, prompt = "Your text", "Your prompt" if prompt else ""
    messages = parse_prompt(prompt)
    prompts = f", prompts={[messages]!r}" if prompt else ""
    if files.has_recommendations:
        direction = f"load_directions({files.quote_path('recommended.safetensors')}).recommended({use!r})"
    else:
        direction = f"load_directions({files.quote_path('directions.safetensors')})"
        direction += f"[{answer['method']!r}][{answer['layer']:.0f}]" if answer.get("method") else ""
    opening = messages if prompt and settings["chat_template"] else format_prompt(prompt) or text
    generation = (
        f"    print(generator({opening!r}, max_new_tokens={settings['steering.tokens']}, do_sample=False)"
        "[0]['generated_text'])"
    )
    if use == "reading":
        names = "load_directions, score_texts"
        body = [
            f"direction = {direction}",
            f"print(score_texts(model, tokenizer, direction, {[text]!r}{prompts}))",
        ]
    elif use == "steering":
        vector = (
            "direction.vector" if files.has_recommendations else f"{answer['strength']} * direction.write"
        )
        names = "load_directions, steer"
        body = [
            f"direction = {direction}",
            f"with steer(model, direction.layer, {vector}):  # a minus sign steers the other way",
            generation,
        ]
    elif answer.get("scrubbed_auroc") is not None:
        path = files.quote_path(
            "erasers.safetensors" if files.has_recommendations else "cache/erasers.safetensors"
        )
        names, body = (
            "apply_erasers, load_erasers",
            [f"with apply_erasers(model, load_erasers({path})):", generation],
        )
    else:
        options = ", ".join(
            f"{name}={settings[name]!r}" for name in ("template", "chat_template", "position")
        )
        names = "load_directions, read_activations"
        body = [
            f"direction = {direction}",
            f"activations = read_activations(model, tokenizer, {[text]!r}{prompts}, {options})",
            "print(direction.eraser(activations[direction.layer].numpy()).shape)",
        ]
    imports = [f"from concept_directions import {names}", "from transformers import pipeline"]
    return "\n".join([*imports, *_list_loading_lines(provenance["models"]["model"], files), *body])


def _list_loading_lines(model: Mapping[str, Any], files: StudyFiles) -> list[str]:
    """A report gets shared, so it never contains the path of a local model."""
    unpacking = "model, tokenizer = generator.model, generator.tokenizer"
    if not model["local"]:
        return [
            "",
            f"generator = pipeline('text-generation', {model['name']!r}, revision={model['revision']!r})",
            unpacking,
        ]
    if files.model_record:
        loading = (
            f"generator = pipeline('text-generation', json.load(open({files.model_record!r}))['folder'])"
        )
        return ["import json", "", loading, unpacking]
    return [
        "",
        "generator = pipeline('text-generation', model, tokenizer=tokenizer)  # as passed to run_study",
    ]
