"""Keeping passwords and keys out of files and logs. A value in doubt is left out, since it can be given again."""

import ast
import re
from contextlib import suppress
from typing import Any

MASK = "***"
# These are matched against a name's words, as in "open_ai_key" for "openAI-Key".
_PASSWORD = re.compile(r"pass_?(word|wd|phrase|code)|(^|_)pwd$")  # whatever its value, even a number
_SECRET = re.compile(
    r"secret|credential|(api|access|private|auth|licen[sc]e)_?(key|token)"
    r"|(^|_)(auth|authorization|pass|pin|cookies?|jwt|bearer|dsn|signature|sig|session_?id)$"
)
_MAYBE_SECRET = re.compile(r"token$|(^|_)(key|session)$")  # or a piece on a board, or the key of a Dict
_DICT_KEY = re.compile(r"(^|_)(obs|observation|goal|info|reward|action|state|image|mask|sort)_key$")
# Parts of a text that are secret under any name. What the first group matches stays.
_SECRET_TEXTS = (
    r"(://[^\s:/@]*:)(?!\d+/)\S+(?=@)",  # a URL's password
    r"(https?://)[^\s:/@]+(?=@)",
    r"(://\S*/)(?=(?:[a-zA-Z]*\d+[a-zA-Z]){2})[a-zA-Z\d]{20,}",  # as in a webhook's path
    r"(\b(?:Bearer|Basic) )[\w.~+/=-]{8,}",
    r"(?<![\w/\\.-])()(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|hf_|xox[abpr]-|AKIA|AIza|eyJ)"
    r"(?=[\w.-]*[A-Z\d])[\w.-]{12,}",  # the keys of well-known services
    r"""(--(?:password|token|api-key)\W+)[^\s'"]+""",
    r"()-----BEGIN [A-Z ]*PRIVATE KEY[\s\S]*",
    r"""(^|:['"])(?=(?:[\w+=-]{0,20}?[a-zA-Z]\d){3})(?:[a-zA-Z\d+=]{20,}|[\da-f-]{36})(?=['"]?$)""",  # it looks random
)
# As in `api_key:'abc'` on Zoo's command line, `{"api_key": "abc"}`, or `?password=abc` in a URL.
_NAME_BEFORE_VALUE = re.compile(r"""(?<![\w-])([\w-]+)["']?[:=]\s*""")
_VALUE = re.compile(r"""[rb]?(["']).*?(?<!\\)\1|\w*[(\[{].*|[^\s,;&)}"']+""")


def is_secret(name: object, value: object) -> bool:
    """``secret_rooms=2`` and ``player_token="O"`` are settings of a task, and ``password=2`` is not."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name)).lower()
    if value is None or isinstance(value, bool) or _PASSWORD.search(words):
        return not isinstance(value, bool | None)
    is_long = isinstance(value, str | bytes | int) and len(str(value)) > 3
    if _SECRET.search(words):
        return is_long or not isinstance(value, int | float)
    return is_long and bool(_MAYBE_SECRET.search(words)) and not _DICT_KEY.search(words)


def masked(value: Any) -> Any:
    """``value`` with ``***`` in place of each secret, at any depth."""
    if isinstance(value, dict):
        copy = value.copy()
        copy.update({name: MASK if is_secret(name, item) else masked(item) for name, item in value.items()})
        return copy
    if type(value) in (list, tuple):  # which may be a command line
        names = [x if type(x) is str and x.startswith("--") else "" for x in ("", *value)]
        return type(value)(MASK if is_secret(name, x) else masked(x) for name, x in zip(names, value, strict=False))
    return _masked_text(value) if type(value) is str else value


def is_masked(value: Any) -> bool:
    """Whether ``masked`` has taken something out of this value."""
    if isinstance(value, dict | list | tuple):
        return any(map(is_masked, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and re.search(r"""(^|[:=/'" ])\*{3}(?!\*)($|[@&;,'" )}/?])""", value) is not None


def _parsed(text: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text) if re.fullmatch(r"""[\w.-]+|["'][^\\]*""", text) else text
    return text


def _masked_text(text: str) -> str:
    for pattern in _SECRET_TEXTS:
        text = re.sub(pattern, rf"\1{MASK}", text)
    for name in reversed(list(_NAME_BEFORE_VALUE.finditer(text))):  # from the end, so that positions stay valid
        if (value := _VALUE.match(text, name.end())) and is_secret(name[1], _parsed(value[0])):
            text = text[: value.start()] + MASK + text[value.end() :]
    return text
