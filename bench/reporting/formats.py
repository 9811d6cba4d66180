"""One table model, written for a terminal, Markdown, LaTeX or a spreadsheet. Every name stays text."""

import re
import shutil
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tabulate import tabulate

from bench.errors import BadInput, unknown
from bench.reporting.seeds import Mark

if TYPE_CHECKING:
    import pandas as pd

FORMATS = ("terminal", "md", "latex", "csv")
_ALIASES = {"markdown": "md", "tex": "latex"}


class Cell(NamedTuple):
    text: str
    value: float | None = None
    """What the site sorts by."""
    mark: Mark = ""
    link: str = ""
    """Where on its page the site explains it."""


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    data: list[dict[str, Any]] = field(default_factory=list)
    """The same content unrounded, for CSV."""
    label_columns: int = 1
    references: int = 0
    """How many of the last rows are not ranked, and stand apart."""
    text_columns: int = 0
    """How many of the first columns are set to the left, if more than the labels."""

    @property
    def alignment(self) -> list[str]:
        left = max(self.label_columns, self.text_columns)
        return ["left" if place < left else "right" for place in range(len(self.header))]

    def footnotes(self, best: str, tied: str) -> list[str]:
        """The notes, after a key to the marks in use, which each format draws its own way."""
        used = {cell.mark for row in self.rows for cell in row}
        meanings = {
            "best": f"{best}: best mean.",
            "tied": f"{tied}: a paired t-test over seeds cannot tell it from the best (p ≥ 0.05).",
            "untested": "Question mark: shares too few seeds with the best to be tested.",
        }
        key = " ".join(meaning for mark, meaning in meanings.items() if mark in used)
        return [key, *self.notes] if key else self.notes


def check_format(name: str) -> str:
    name = _ALIASES.get(name.lower(), name.lower())
    if name not in FORMATS:
        raise BadInput(unknown("format", name, FORMATS))
    return name


def write(tables: Sequence[Table], format: str = "terminal") -> str:
    format = check_format(format)
    if format == "csv":
        import pandas as pd

        return to_csv(pd.DataFrame([row for table in tables for row in table.data], dtype=object)).removesuffix("\n")
    writer = {"terminal": _terminal, "md": _markdown, "latex": _latex}[format]
    return "\n\n".join(map(writer, tables))


def to_csv(frame: "pd.DataFrame") -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    import pandas as pd

    guarded = {}
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column):
            changes = {text: _inert(text) for text in column.unique() if _inert(text) is not text}
            column = column.replace(changes) if changes else column
        guarded[_inert(name)] = column
    return pd.DataFrame(guarded).to_csv(index=False, lineterminator="\n")


def _inert(value: Any) -> Any:
    if isinstance(value, str) and ("\r" in value or value.lstrip().startswith(("=", "+", "-", "@"))):
        return "'" + one_line(value)
    return value


def one_line(text: str) -> str:
    """Line breaks and terminal control codes become spaces."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def _grid(table: Table, style: str, escape: Callable[[str], str], marks: dict[Mark, str]) -> str:
    rows = [[marks.get(cell.mark, "{}").format(escape(cell.text)) for cell in row] for row in table.rows]
    header = [escape(name) for name in table.header]
    return tabulate(rows, header, tablefmt=style, disable_numparse=True, colalign=table.alignment if rows else None)


def _terminal(table: Table) -> str:
    width = shutil.get_terminal_size(fallback=(10_000, 24)).columns
    notes = "\n".join(
        textwrap.fill(one_line(note), min(width, 120), subsequent_indent="  ", break_on_hyphens=False)
        for note in table.footnotes("Star", "Tilde")
    )
    return "\n\n".join(filter(None, [one_line(table.title), *_fit(table, width), notes]))


def _fit(table: Table, width: int) -> list[str]:
    """A table wider than the terminal continues below, with its labels repeated."""
    labels, count = table.label_columns, len(table.header)
    grid = _grid(table, "simple", one_line, {"best": "* {}", "tied": "~ {}", "untested": "? {}"})
    rule = grid.splitlines()[1]
    fitting = max(sum(dashes.end() <= width for dashes in re.finditer("-+", rule)), labels + 1)
    if fitting >= count:
        return [grid]

    def part(columns: list[int]) -> list[str]:
        rows = [[row[index] for index in columns] for row in table.rows]
        return _fit(replace(table, header=[table.header[index] for index in columns], rows=rows), width)

    return part([*range(fitting)]) + part([*range(labels), *range(fitting, count)])


# An underscore inside a word is plain text in Markdown, so `ll_task` needs no backslash.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text)).translate(_ENTITIES)


def _markdown(table: Table) -> str:
    grid = _grid(table, "pipe", markdown_text, {"best": "**{}**", "tied": "*{}*", "untested": "? {}"})
    notes = "\n".join(f"- {markdown_text(note)}" for note in table.footnotes("Bold", "Italic"))
    return "\n\n".join(filter(None, [f"### {markdown_text(table.title)}", grid, notes]))


_LATEX = {
    **{letter: "\\" + letter for letter in "_%&#{}"},
    # After a row's \\ these would be read as its options.
    **{letter: f"{{{letter}}}" for letter in "[]*"},
    **{letter: letter for letter in "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝ"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": "{`}",
    "$": r"{\char36}",  # \$ would bring in a bitmap font
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "†": r"$^\dagger$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


def latex_text(text: str) -> str:
    """For pdflatex with no packages. A letter that it cannot set is spelt as its code point."""
    escaped = "".join(
        _LATEX.get(letter, letter if letter.isascii() else f"(U+{ord(letter):04X})") for letter in one_line(text)
    )
    escaped = re.sub(r"(?<![^\s(])-(?=\d)", "$-$", escaped)
    return re.sub(r"-(?=-)", "-{}", escaped)


def _latex(table: Table) -> str:
    marks: dict[Mark, str] = {"best": r"{{\bfseries\boldmath {}}}", "tied": r"\underline{{{}}}", "untested": "? {}"}
    # tabulate's booktabs style escapes cells itself, which would undo the marks.
    lines = _grid(table, "latex_raw", latex_text, marks).splitlines()
    if 0 < table.references < len(table.rows):
        lines.insert(-2 - table.references, r"\midrule")
    rules = iter([r"\toprule", r"\midrule", r"\bottomrule"])
    grid = "\n".join(next(rules) if line == r"\hline" else line for line in lines)
    notes = "".join(f"{latex_text(note)}\\par\n" for note in table.footnotes("Bold", "Underlined"))
    return (
        "\\begin{table}[htbp] % needs booktabs; with graphicx, a wide table shrinks to fit\n"
        "\\centering\\small\\providecommand{\\resizebox}[3]{#3}\n"
        f"\\caption{{{latex_text(table.title)}}}\\smallskip\n"
        "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
        f"{grid}}}\n"
        f"\\par\\smallskip\\raggedright\\scriptsize\n{notes}"
        "\\end{table}"
    )


def latex_document(body: str) -> str:
    # LaTeX holds only so many floats back, so each is placed before the next is read.
    placed = body.replace("\\end{table}\n", "\\end{table}\n\\clearpage\n")
    return (
        "\\documentclass{article}\n\\usepackage[margin=2cm]{geometry}\n\\usepackage{booktabs,graphicx}\n"
        f"\\begin{{document}}\n{placed}\n\\end{{document}}"
    )
