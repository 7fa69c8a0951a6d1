"""A conversation is a list of messages and a reply. Tables store the messages in the string column `prompt`."""

import json
from collections.abc import Mapping, Sequence

type Message = Mapping[str, str]  # the keys are `role` and `content`

# What str.strip removes, and the invisible characters that pasted text often contains.
BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\u2060"
_JSON_PREFIX = '[{"role": '


def serialize_prompt(messages: Sequence[Message]) -> str:
    """One string for each list of messages: "" for none, the content of a single user message, or else JSON."""
    match messages:
        case []:
            return ""
        case [{"role": "user", "content": content}] if content and not content.startswith(_JSON_PREFIX):
            return content
    return json.dumps(
        [{key: item[key] for key in ("role", "content")} for item in messages], ensure_ascii=False
    )


def parse_prompt(prompt: str) -> list[Message]:
    """The inverse of `serialize_prompt`."""
    if prompt.startswith(_JSON_PREFIX):
        return json.loads(prompt)
    return [{"role": "user", "content": prompt}] if prompt else []


def format_prompt(prompt: str) -> str:
    """Plain text for display. Each message is labelled with its role, unless there is only a user message."""
    match messages := parse_prompt(prompt):
        case [{"role": "user", "content": content}]:
            return content
    return "\n\n".join(f"{item['role'].capitalize()}: {item['content']}" for item in messages)


def add_instruction(prompt: str, instruction: str) -> str:
    """`prompt` with `instruction` at the start of its system message."""
    if not instruction:
        return prompt
    messages = parse_prompt(prompt)
    if messages and messages[0]["role"] == "system":
        instruction += "\n\n" + messages.pop(0)["content"]
    return serialize_prompt([{"role": "system", "content": instruction}, *messages])
