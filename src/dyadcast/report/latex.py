"""LaTeX source for text and tables. A table needs the packages booktabs and graphicx."""

import re
from collections.abc import Sequence

type LatexRow = Sequence[str]  # the source of each cell

# The default font encoding prints some ASCII characters as other glyphs.
_REPLACEMENTS = {character: f"\\{character}" for character in "_%&#${}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # these two would be arguments of the previous row's \\
    "*": "{*}",
}
# The characters that pdfLaTeX prints without further packages.
_PORTABLE_CHARACTER = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆ-ďĚěĞğŁ-ńŇňŐ-œŘ-śŞ-ťŮ-űŹ-ž\N{EN DASH}]")


def escape_latex(text: str) -> str:
    """Return LaTeX source that prints `text` literally.

    pdfLaTeX prints a character that it does not support as its code point, such as U+03B1.
    """
    text = re.sub(r"[\s\x00-\x1f\x7f]", " ", text)
    source = "".join(map(_escape_character, text))
    return re.sub("-(?=-)", "-{}", source)  # or the hyphens would become a dash


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if _PORTABLE_CHARACTER.match(character):
        return character
    # Only the engines with Unicode fonts define \Umathchar.
    return rf"\ifdefined\Umathchar {character}\else{{U+{ord(character):04X}}}\fi{{}}"


def format_latex_table(
    caption: str, header: Sequence[LatexRow], rows: Sequence[LatexRow], label: str = ""
) -> str:
    """Return a `table` environment, which is scaled down if it is wider than the text.

    Args:
        caption: LaTeX source, as are all cells.
        header: The rows above the rule.
        rows: The other rows. The first column is left-aligned, and the others are centred.
        label: The name for `\\ref`, if any.
    """
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{caption}}}",
        *([rf"  \label{{{label}}}"] if label else []),
        r"  \smallskip\setlength{\tabcolsep}{4pt}",
        r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"  \begin{tabular}{l" + "c" * (len(header[0]) - 1) + "}",
        r"    \toprule",
        *map(_format_row, header),
        r"    \midrule",
        *map(_format_row, rows),
        r"    \bottomrule",
        r"  \end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_row(cells: LatexRow) -> str:
    return "    " + " & ".join(cells) + r" \\"
