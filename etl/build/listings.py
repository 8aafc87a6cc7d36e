"""Counts and codes as lines for a terminal."""

import textwrap

from phevec.etl.build.code_names import name_of


def hidden(count: int, min_cell_size: int) -> str:
    return f"<{min_cell_size}" if 0 < count < min_cell_size else f"{count:,}"


def listing(title: str, items: dict[str, str]) -> str:
    # The no-break space keeps a name on the line of its count.
    text = ", ".join(f"{name}\u00a0({count})" for name, count in items.items())
    lines = textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  ").replace("\u00a0", " ")
    return f"{title}:\n{lines}" if items else ""


def code_listing(title: str, counts: dict[str, int]) -> str:
    lines = [f"  {code} ({count:,}) {name_of(code) or ''}".rstrip() for code, count in counts.items()]
    return (
        "\n".join([f"{title}:", *(line if len(line) <= 100 else f"{line[:97]}..." for line in lines)]) if lines else ""
    )
