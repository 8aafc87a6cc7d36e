"""Read Spark SQL with sqlglot: a script's statements, their parameters, and their syntax trees."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

from sqlglot import Dialect, exp, generator, parser
from sqlglot.dialects.spark import Spark
from sqlglot.errors import SqlglotError, TokenError
from sqlglot.tokens import Token, TokenType

from phevec.errors import InputError, SettingsError

Parameters = Mapping[str, Any]

_MOVED_OR_DROPPED = ("NOT", "ASC", "NULLS", "FIRST", "LAST")
_SYNONYMS = {"!=": "<>", "==": "=", "INTEGER": "INT"}


class SparkAsWritten(Dialect):
    """sqlglot's own Spark dialect rewrites calls and casts as it reads them. This one keeps what the author wrote."""

    class Tokenizer(Spark.Tokenizer):
        COMMANDS: ClassVar = set()

    class Parser(parser.Parser):
        FUNCTIONS: ClassVar = {}
        FUNCTION_PARSERS: ClassVar = {name: parser.Parser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST")}
        NO_PAREN_FUNCTION_PARSERS: ClassVar = {"CASE": parser.Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]}
        TYPE_LITERAL_PARSERS: ClassVar = {exp.DType.DATE: lambda _, text, __: exp.DateStrToDate(this=text)}

    class Generator(generator.Generator):
        TYPE_MAPPING: ClassVar = {exp.DType.TEXT: "STRING"}
        TRANSFORMS: ClassVar = {
            **generator.Generator.TRANSFORMS,
            exp.DateStrToDate: lambda writer, date: f"DATE {writer.sql(date, 'this')}",
        }


class Script:
    """Statements, and a value for each of their parameters."""

    def __init__(self, text: str, parameters: Parameters | None = None) -> None:
        self.statements = split(text)
        self.parameters = dict(parameters or {})
        if not self.statements:
            raise InputError("There is no SQL statement to run.")
        marked = markers(text)
        # A misspelt name would otherwise be ignored. Spark itself reports a marker with no value.
        if unused := sorted(set(self.parameters) - marked):
            raise SettingsError(
                f"The query has no parameter :{', :'.join(unused)}. It has: {', '.join(sorted(marked)) or 'none'}. "
                "Write a parameter without quotes around it."
            )

    @classmethod
    def of(cls, query: str | None, file: str | Path | None, parameters: Parameters | None) -> "Script":
        if (query is None) == (file is None):
            raise SettingsError("Give either a query or a file.")
        try:
            return cls(query or "" if file is None else Path(file).read_text(encoding="utf-8-sig"), parameters)
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def tokens(text: str) -> list[Token]:
    """An unclosed quote or comment is one last token, so that a semicolon inside it ends nothing."""
    tokenizer = SparkAsWritten().tokenizer()
    try:
        return tokenizer.tokenize(text)
    except TokenError:
        return [*tokenizer.tokens, Token(TokenType.UNKNOWN, "", start=len(text), end=len(text))]


def parse(text: str) -> exp.Expr:
    return exp.maybe_parse(text, dialect=SparkAsWritten)


def parse_strictly(statement: str) -> exp.Expr | None:
    """sqlglot forgives and drops much that Spark does not, so a tree counts only if it spells the statement again."""
    # The two also differ on backslash escapes, and on the comments of Jinja.
    if "\\" not in statement and "{#" not in statement:
        with suppress(SqlglotError, ValueError, RecursionError):
            tree = parse(statement)
            if not tree.find(exp.Command) and _spells(statement, tree.sql(SparkAsWritten, comments=False)):
                return tree
    return None


def split(text: str) -> list[str]:
    """The statements between semicolons, without the empty ones."""
    ends = [token.start for token in tokens(text) if token.token_type == TokenType.SEMICOLON]
    parts = (text[start + 1 : end] for start, end in pairwise([-1, *ends, len(text)]))
    return [part.strip() for part in parts if tokens(part)]


def is_finished(text: str) -> bool:
    """Whether a shell can run `text`: it ends in a semicolon, or holds no statement."""
    return all(token.token_type == TokenType.SEMICOLON for token in tokens(text)[-1:])


def markers(text: str) -> set[str]:
    return {name for _, name in marker_places(text)}


def marker_places(text: str) -> list[tuple[int, str]]:
    """The start and name of each `:name` parameter. `x::int`, `json:field` and `struct<a:int>` have none."""
    return [
        (colon.start, text[name.start : name.end + 1])
        for colon, name in pairwise(tokens(text))
        if colon.token_type == TokenType.COLON
        and name.start == colon.end + 1
        and text[name.start : name.end + 1].isidentifier()
        and not ((before := text[: colon.start][-1:]).isalnum() or before in ("_", "]"))
    ]


def first_word(statement: str) -> str:
    return next((token.text.lower() for token in tokens(statement) if token.token_type != TokenType.L_PAREN), "")


def _spells(statement: str, rewritten: str) -> bool:
    """Whether the two have the same words, except that `statement` may leave out an AS."""
    written = _words(statement)[::-1]
    for word in _words(rewritten):
        if written[-1:] == [word]:
            written.pop()
        elif word[0] != TokenType.ALIAS:
            return False
    return not written


def _words(text: str) -> list[tuple[TokenType, str]]:
    words = ((token.token_type, token.text.upper()) for token in tokens(text))
    return [(kind, _SYNONYMS.get(word, word)) for kind, word in words if word not in _MOVED_OR_DROPPED]
