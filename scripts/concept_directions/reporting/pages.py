"""Render self-contained HTML pages, with autoescaping and a Content Security Policy."""

import json
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from concept_directions.reporting.cards import format_number

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


def render_page(template: str, **values: Any) -> bytes:
    return _create_environment().get_template(template).render(values).encode("utf-8", "replace")


def format_prose(sentence: str) -> Markup:
    """Text between backticks becomes code. `Markup` escapes all of it."""
    parts = sentence.split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


def format_setting(value: Any) -> str:
    """Format `value` in the syntax of a settings file."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": format_number, "setting": format_setting, "prose": format_prose}
    page_style, card_style, script = (
        (_TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8")
        for name in ("page.css", "cards.css", "page.js")
    )
    style = page_style + card_style
    policy = (
        f"default-src 'none'; img-src data:; style-src {_compute_csp_hash(style)}; "
        f"script-src {_compute_csp_hash(script)}; base-uri 'none'; form-action 'none'"
    )
    sources = {"style": style, "card_style": card_style, "script": script, "policy": policy}
    environment.globals |= {name: Markup(source) for name, source in sources.items()}
    return environment


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
