"""Tables as Markdown and LaTeX, to be read, and as CSV and JSON, to be computed with. A user's text stays text."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sb3_banana.files import atomic_write

TABLE_SUFFIXES = (".csv", ".json", ".md", ".tex")
Record = dict[str, Any]
_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {"\\": r"\textbackslash{}", "|": r"\textbar{}"}
_LATEX |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}", ">": r"\textgreater{}"}
_LATEX |= {letter: f"{{{letter}}}" for letter in "[*`"}  # or \\ takes them for its options, and ?` becomes one sign
_LONGEST_UNWRAPPED = 32  # letters in a LaTeX cell


class Table(NamedTuple):
    """Rows of text by column name, and the sentences that go below them."""

    rows: list[dict[str, str]]
    notes: list[str]


def with_interval(record: Record, name: str) -> str:
    """The record's value of that name, and the interval that ``name_low`` and ``name_high`` give."""
    if record[name] is None:
        return "-"
    decimals = 2 if abs(record[name]) < 20 else 1 if abs(record[name]) < 100 else 0
    value, *ends = (f"{x:.{decimals}f}" for end in ("", "_low", "_high") if (x := record[name + end]) is not None)
    return f"{value} ({' to '.join(ends)})" if ends else value


def write_table(path: Path, records: list[Record], tables: list[Table]) -> None:
    """The ``records`` as CSV or JSON, or else the ``tables``, by the name's ending."""
    if (suffix := path.suffix.lower()) == ".json":
        text = json.dumps(records, indent=2) + "\n"
    elif suffix == ".csv":
        text = pd.DataFrame(records, dtype=object).map(_no_formula).to_csv(index=False, lineterminator="\r\n")
    else:
        text = "\n".join(map(as_markdown if suffix == ".md" else as_latex, tables))
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))


def _no_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. An apostrophe in front keeps it text."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def as_markdown(table: Table) -> str:
    """It also reads well in a terminal."""
    rows = [list(map(_markdown_text, cells)) for cells in (table.rows[0], *map(dict.values, table.rows))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in rows]
    return "\n".join([*lines, "", *map(_markdown_text, table.notes), ""])


def _markdown_text(text: str) -> str:
    """Without what would end the cell or start an HTML tag."""
    return re.sub(r"(\\*)([|<])", r"\1\1\\\2", _one_line(text))


def as_latex(table: Table) -> str:
    """For ``\\input`` in any document: it needs no package."""
    longest = [max(len(row[name]) for row in table.rows) for name in table.rows[0]]
    columns = "".join("l" if length <= _LONGEST_UNWRAPPED else r"p{0.25\linewidth}" for length in longest)
    head, *rows = (" & ".join(map(_latex_text, x)) + r" \\" for x in (table.rows[0], *map(dict.values, table.rows)))
    start = [r"{\scriptsize\setlength{\tabcolsep}{3pt}", rf"\noindent\begin{{tabular}}{{{columns}}}", r"\hline"]
    end = [r"\hline", r"\end{tabular}\par\smallskip\noindent", *map(_latex_text, table.notes), r"\par}\bigskip", ""]
    return "\n".join([*start, head, r"\hline", *rows, *end])


def _latex_text(text: str) -> str:
    escaped = _one_line(text).translate(str.maketrans(_LATEX))
    return re.sub(r"-(?=-)", "-{}", re.sub(r"(?<![^ (])-(?=\d)", "$-$", escaped))  # minus signs, and no dashes


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)
