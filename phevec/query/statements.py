"""Read just enough of Spark SQL to tell its code from its comments and quoted text."""

import re

# An unclosed quote or comment runs to the end, so that a semicolon inside it ends nothing.
_COMMENT = r"--[^\n]*|/\*(?!\+).*?\*/"
_QUOTED = r"""/\*(?!\+).*|\b[rR]'[^']*'?|\b[rR]"[^"]*"?|'(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?|`[^`]*`?"""
_OPAQUE = re.compile(f"(?P<comment>{_COMMENT})|{_QUOTED}", re.DOTALL)


def without_comments(text: str) -> str:
    """Hints stay."""
    return _OPAQUE.sub(lambda found: " " if found["comment"] else found[0], text)


def split(text: str) -> list[str]:
    """The statements between semicolons, without the empty ones."""
    ends = [found.start() for found in re.finditer(";", _code(text))]
    parts = (text[start + 1 : end] for start, end in zip([-1, *ends], [*ends, len(text)], strict=True))
    return [part.strip() for part in parts if without_comments(part).strip()]


def is_finished(text: str) -> bool:
    """Whether a shell can run `text`: it ends in a semicolon, or holds no statement."""
    return _code(text).rstrip()[-1:] in ("", ";")


def markers(text: str) -> set[str]:
    """The names of the `:name` parameters. `x::int`, `json:field` and `struct<a:int>` have none."""
    return set(re.findall(r"(?<![\w:\]]):([A-Za-z_]\w*)", _code(text)))


def first_word(statement: str) -> str:
    found = re.search(r"\w+", without_comments(statement))
    return found[0].lower() if found else ""


def _code(text: str) -> str:
    """`text` with each comment and quotation blanked out, at its own length."""
    return _OPAQUE.sub(lambda found: (" " if found["comment"] else "_") * len(found[0]), text)
