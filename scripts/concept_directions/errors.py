"""The error for problems that the user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Bad input or settings. The workflow prints the message without a traceback."""


class DamagedFileError(UserError):
    """A stored result is truncated or cannot be parsed."""

    def __init__(self, path: object) -> None:
        super().__init__(f"{path} is damaged or cut short. Delete it and run again.")


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error message, or "" if no choice is similar to `name`."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean `{by_lower_case[matches[0]]}`?" if matches else ""
