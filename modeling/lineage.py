"""What a code is a kind of: its parents in its own code system, and its phecodes."""

from collections.abc import Iterator, Mapping, Sequence

PHECODE = "PHECODE:"


def parents(code: str) -> Iterator[str]:
    """Nearest first: ICD9CM:250.0, then ICD9CM:250. Only ICD and our own LAB spell their hierarchy out."""
    vocabulary, _, text = code.partition(":")
    if vocabulary == "LAB" and "." in text:
        yield code.partition(".")[0]
    if not vocabulary.startswith("ICD"):
        return
    category = len(text.partition(".")[0]) if "." in text else 3 if vocabulary == "ICD10PCS" else len(text)
    for length in range(len(text) - 1, category - 1, -1):
        if text[length - 1] != ".":
            yield f"{vocabulary}:{text[:length]}"


def lineage(code: str, phecodes: Mapping[str, Sequence[str]]) -> list[str]:
    """The code, its parents, and the phecodes of the nearest of them that `phecodes` has."""
    line = [code, *parents(code)]
    return [*line, *next((phecodes[one] for one in line if one in phecodes), ())]
