"""Keeping passwords and keys out of files and logs."""

import re
from typing import Any

MASK = "***"
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|credential|(api|access|private|auth|licen[sc]e)[-_]?key|token$"
    r"|(^|[-_])(auth|authorization|pass|pwd)$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)(?!\d+/)\S+(?=@)")
# As in `api_key:'abc'` on Zoo's command line, `{"api_key": "abc"}`, or `?password=abc` in a URL.
_NAME_BEFORE_VALUE = re.compile(r"""(?<![\w-])([\w-]+)["']?[:=]\s*""")
_VALUE = re.compile(r"""[rb]?(["']).*?(?<!\\)\1|\w*[(\[{].*|[^\s,;&)}"']+""")


def is_secret(name: object, value: object) -> bool:
    """Whether the name says so. A number or a switch, such as ``secret_rooms=2``, is a setting of the task."""
    return _SECRET_NAME.search(str(name)) is not None and not isinstance(value, int | float | None)


def masked(value: Any) -> Any:
    """``value`` with ``***`` in place of each secret and each URL's password, at any depth."""
    if isinstance(value, dict):
        copy = value.copy()
        copy.update({name: MASK if is_secret(name, item) else masked(item) for name, item in value.items()})
        return copy
    if type(value) in (list, tuple):
        return type(value)(map(masked, value))
    return _masked_text(value) if type(value) is str else value


def is_masked(value: Any) -> bool:
    """Whether ``masked`` has taken something out of this value."""
    if isinstance(value, dict):
        return any(map(is_masked, value.values()))
    if isinstance(value, list | tuple):
        return any(map(is_masked, value))
    return isinstance(value, str) and re.search(r"^\*{3}$|[:=]\s*\*{3}", value) is not None


def _masked_text(text: str) -> str:
    text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
    for name in reversed(list(_NAME_BEFORE_VALUE.finditer(text))):  # from the end, so that positions stay valid
        value = _VALUE.match(text, name.end())
        if value and is_secret(name[1], value[0]) and not re.fullmatch(r"[-\d.]+|True|False|None", value[0]):
            text = text[: value.start()] + MASK + text[value.end() :]
    return text
