"""Names and expressions as the journals set them: in italics, with Greek letters and subscripts."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import NamedTuple

from mptkit.model.expressions import FUNCTIONS, Expression, to_text
from mptkit.model.names import LABELS, NAME, split_name

_GREEK = {
    unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK |= {name.title(): letter.upper() for name, letter in _GREEK.items()}
_SIGNS = {"-": " − ", "+": " + ", "*": "·", "pnorm": "Φ"}
_TOKEN = re.compile(rf"{NAME}(?:{LABELS})?|[\d.]+(?:e[-+]?\d+)?|.", re.S)


class Run(NamedTuple):
    """A piece of a label that is set in one way."""

    text: str
    kind: str = "plain"  # or "symbol", or "subscript"


class Symbols:
    def __init__(self, parameters: Collection[str], given: Mapping[str, str]) -> None:
        self._bases, self._given = {split_name(name)[0] for name in parameters}, given

    def runs(self, expression: Expression) -> list[Run]:
        result: list[Run] = []
        for token in _TOKEN.findall(re.sub(r"(^|\()0-", r"\1−", to_text(expression))):
            if re.match(NAME, token) and (token not in FUNCTIONS or token in self._bases):
                result += self._name(token)
                continue
            number = token[0].isdigit()
            text = (
                f"{float(token):.3g}".replace("0.", ".", float(token) < 1)
                if number
                else _SIGNS.get(token, token)
            )
            joins = result and result[-1].kind == "plain"
            result.append(Run(result.pop().text + text if joins else text))
        return result

    def _name(self, name: str) -> list[Run]:
        base, labels = split_name(name)
        stem, index = self._given[base].partition("_")[::2] if base in self._given else self._parts(base)
        below = ",".join(filter(None, [index, *labels]))
        return [Run(stem, "symbol"), *[Run(below, "subscript")] * bool(below)]

    def _parts(self, base: str) -> tuple[str, str]:
        """`d_old`, `C1` and `Do` have a subscript, and `OB` none. `mu` is μ, but not beside `ms`."""
        marked = re.fullmatch(r"([^\W\d_]+)(?:[_.](.+)|(\d.*))?", base)
        if marked is None:
            return base, ""
        stem, index = marked[1], (marked[2] or marked[3] or "").replace("_", ",")
        pairs = {
            other[:2] for other in self._bases if re.fullmatch(r"[^\W\d_]{2}(_.*)?", other)
        } - _GREEK.keys()
        family = any(pair[0] == stem[0] and pair != stem for pair in pairs)
        greek = next((own for own in _GREEK if re.fullmatch(f"{own}([A-Z].*)?", stem)), None)
        if greek and not (family and len(stem) == 2):
            return _GREEK[greek], ",".join(filter(None, [stem[len(greek) :], index]))
        if (len(stem) == 2 and not stem.isupper()) or (family and len(stem) <= 4):
            return stem[0], ",".join(filter(None, [stem[1:], index]))
        return stem, index
