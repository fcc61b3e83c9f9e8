"""Names of trees, categories and parameters that other programs accept.

R leaves these names unchanged in a table's header, and JAGS accepts them as part of a variable's name.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from mptkit.model.specification import Specification

# R reads these as something other than a name.
RESERVED = {"if", "else", "repeat", "while", "function", "for", "in", "next", "break", "NULL", "Inf", "NaN"}
RESERVED |= {"NA", "T", "F", "TRUE", "FALSE", "NA_integer_", "NA_real_", "NA_character_", "NA_complex_"}
_PLAIN = re.compile(r"[\w.]+")


def portable_trees(spec: Specification) -> list[str]:
    """Return a distinct name for each tree, for use in other programs."""
    return _portable([tree.name for tree in spec.trees], _tree_name)


def portable_categories(spec: Specification) -> list[str]:
    """Return a distinct name for each category, for use in other programs."""
    # As text, X10 would sort before X9, and MPTinR would expect the columns in another order than before.
    widths = [{len(c.label) for c in tree.categories if c.label.isdecimal()} for tree in spec.trees]
    digits = max(max(found) for found in widths if found) if any(len(found) > 1 for found in widths) else 0
    return _portable(spec.categories, partial(_category_name, digits=digits))


def portable_parameters(spec: Specification) -> list[str]:
    """Return a distinct name for each parameter, for use in other programs."""
    return _portable(list(spec.parameters), _parameter_name)


def _portable(names: Sequence[str], convert: Callable[[str], str]) -> list[str]:
    """Convert names and keep them distinct. A name that needs no conversion is never changed."""
    pairs = [(name, convert(name)) for name in names]
    used = {name for name, new in pairs if name == new}
    return [new if name == new else distinct_names([new], used)[0] for name, new in pairs]


def _plain(name: str) -> str:
    """Replace punctuation: `hit[0,old]` becomes `hit_0_old`, `old-yes` `old.yes`, and `CS+` `CS_plus`."""
    if _PLAIN.fullmatch(name) and name not in RESERVED:
        return name
    word = re.sub(r"(?<=\w)-(?=\w)", ".", name.removesuffix("]").replace('"', ""))
    for sign, spelling in (("+", "plus"), ("-", "minus")):
        word = " ".join(filter(None, re.split(f"({re.escape(sign)})", word))).replace(sign, spelling)
    word = re.sub(r"[^\w.]+", "_", word) or "x"
    return f"{word}_" if word in RESERVED else word


def _ascii(name: str) -> str:
    """Replace punctuation, remove accents, and spell out other letters: `γ` becomes `gamma`."""
    letters = (c if c.isascii() else unicodedata.name(c, "x").split()[-1].lower() for c in _unaccented(name))
    return _plain("".join(letters))


def _tree_name(name: str) -> str:
    """Convert a tree's name. It may be a number, unless R would rewrite it, as it does 01."""
    word = _ascii(name)
    return word if word[0].isalpha() or re.fullmatch(r"0|[1-9]\d{0,4}", word) else f"X{word}"


def _category_name(name: str, digits: int) -> str:
    """Convert a category's name. TreeBUGS needs a letter first, and R would add an X as this does."""
    word = _plain(name)
    if word[0].isalpha():
        return word
    return "X" + re.sub(r"^\d+", lambda number: number[0].zfill(digits), word)


def _parameter_name(name: str) -> str:
    """Convert a parameter's name. It must begin with a letter, and MPTinR reserves "hank"."""
    word = _ascii(name)
    return word if word[0].isalpha() and not word.startswith("hank") else f"x{word}"


def _unaccented(name: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))


def distinct_names(names: Iterable[str], used: set[str]) -> list[str]:
    """Append underscores to each name until it is not in `used`, and then add it to `used`."""
    result = []
    for name in names:
        while name in used:
            name += "_"
        used.add(name)
        result.append(name)
    return result
