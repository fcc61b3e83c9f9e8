"""A display as a list of blocks, and its rendering for a terminal or a notebook."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

_WIDTH = 100


class Heading(NamedTuple):
    text: str


class Lines(NamedTuple):
    lines: Sequence[str]


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str  # "<" or ">" for each column


Block = Heading | Lines | Grid


def to_text(blocks: Iterable[Block]) -> str:
    text = ""
    for block in _filled(blocks):
        if isinstance(block, Heading):
            text += f"{block.text}\n{'=' * min(len(block.text), _WIDTH)}\n"
        elif isinstance(block, Lines):
            wrapped = (
                textwrap.fill(x, _WIDTH, subsequent_indent="  ", break_on_hyphens=False) for x in block.lines
            )
            text += "\n".join(wrapped) + "\n\n"
        else:
            widths = [max(map(len, column)) for column in zip(block.header, *block.rows, strict=True)]
            rule = ["-" * width if title else "" for width, title in zip(widths, block.header, strict=True)]
            template = "  ".join(
                f"{{:{side}{width}}}" for side, width in zip(block.align, widths, strict=True)
            )
            text += (
                "\n".join(template.format(*row).rstrip() for row in [block.header, rule, *block.rows])
                + "\n\n"
            )
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text.rstrip())


def to_html(blocks: Iterable[Block]) -> str:
    parts = []
    for block in _filled(blocks):
        if isinstance(block, Heading):
            parts.append(f"<h4>{escape(block.text)}</h4>")
        elif isinstance(block, Lines):
            parts.append(f"<p>{'<br>'.join(map(escape, block.lines))}</p>")
        else:
            head, body = (
                _html_row("th", block.header, block.align),
                (_html_row("td", r, block.align) for r in block.rows),
            )
            parts.append(f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>")
    # The classes keep a notebook from reading a label between dollar signs as mathematics.
    return '<div class="mptkit tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def _html_row(tag: str, cells: Sequence[str], align: str) -> str:
    sides = ("left" if side == "<" else "right" for side in align)
    items = (
        f'<{tag} style="text-align:{s}">{escape(cell)}</{tag}>' for cell, s in zip(cells, sides, strict=True)
    )
    return f"<tr>{''.join(items)}</tr>"


def _filled(blocks: Iterable[Block]) -> Iterable[Block]:
    return (block for block in blocks if (block.rows if isinstance(block, Grid) else block[0]))
