"""Model text in the field's two formats: EQN, and MPTinR's "easy"."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mptkit.errors import InputError, excerpt, unknown
from mptkit.model.expressions import Expression, names
from mptkit.model.grammar import parse_expression
from mptkit.model.names import NAME
from mptkit.model.restrictions import restrict
from mptkit.model.specification import Branch, Specification, assemble, fault_in_sum, sample_values

MAX_LINES = 50_000
MAX_PARAMETERS = 20_000  # before restrictions

# Comments that other programs pass over: a restriction, and in the easy format a category's name.
CARRIED, NAMED = "# mptkit:", "# category:"

# An expression never has two operands side by side, and `tree category term` has.
_SIDE_BY_SIDE = re.compile(r"[^-+*/^(−–×·⋅\s]\s+[^-+*/^)−–×·⋅\s]")


class _Line(NamedTuple):
    text: str  # without its comment
    blank: bool  # nothing on it, not even a comment
    place: str


def read_equations(
    text: str, form: str | None, categories: Sequence[str] | None, source: str
) -> Specification:
    raws = text.lstrip("\ufeff").splitlines()
    if len(raws) > MAX_LINES:
        raise InputError(f"{source or 'the model text'} has over {MAX_LINES:,} lines, which is the limit")
    names = [raw.partition(NAMED)[2].strip() for raw in raws if raw.partition("#")[0].strip()]
    named = names if all(names) and form != "eqn" else None
    spec = _read(raws, form, named if categories is None else categories, source)
    carried = [raw.strip().removeprefix(CARRIED) for raw in raws if raw.strip().startswith(CARRIED)]
    return restrict(spec, carried) if carried else spec


def _read(raws: list[str], form: str | None, categories: Sequence[str] | None, source: str) -> Specification:
    prefix = f"{source}, " if source else ""
    lines = [
        _Line(raw.partition("#")[0].strip(), not raw.strip(), f"{prefix}line {number}: ")
        for number, raw in enumerate(raws, 1)
    ]
    written = [line for line in lines if line.text]
    if not written:
        raise InputError(f"{source or 'the model text'} has no equations")
    if form == "eqn2":
        form, written = "eqn", _counted(written)
    if all(len(re.findall("[,;]", line.text)) > 1 for line in written[-2:]):
        raise InputError(
            f"{written[0].place}this looks like a table of data; a model has no commas or semicolons"
        )
    if form is None:
        form = (
            "eqn" if 2 * sum(bool(_SIDE_BY_SIDE.search(x.text)) for x in written) > len(written) else "easy"
        )
    terms = (line.text if form == "easy" else line.text.split(None, 2)[-1] for line in written)
    if len(set(re.findall(NAME, " ".join(terms)))) > MAX_PARAMETERS:
        raise InputError(
            f"{source or 'the model'} has over {MAX_PARAMETERS:,} parameters, which is the limit"
        )
    if form == "easy":
        return _read_easy(lines, categories)
    if form != "eqn":
        raise InputError(unknown("model format", form, ["eqn", "eqn2", "easy"]))
    if categories is not None:
        raise InputError("an EQN model names its own categories; `categories` is for the easy format")
    return _read_eqn(written)


def _counted(lines: list[_Line]) -> list[_Line]:
    """In EQN2, whatever follows the branches that line 1 counts is ignored."""
    head = lines[0]
    if not re.fullmatch(r"[0-9]{1,9}", head.text) or not 0 < int(head.text) < len(lines):
        raise InputError(f"{head.place}EQN2 begins with the number of branches, not {excerpt(head.text)}")
    return lines[: int(head.text) + 1]


def _read_eqn(lines: list[_Line]) -> Specification:
    """The first line may be a count, a title or a branch. Where it could be either, the sums decide."""
    head, body = lines[0], [_branch(line) for line in lines[1:]]
    if head.text.isdecimal() and body:
        spec = assemble(body)
        if head.text.lstrip("0") == str(len(body)):
            return spec
        return replace(
            spec, notes=(f"{head.place}the count is {head.text}, but {len(body)} branches follow.",)
        )
    words = head.text.split()
    own_tree = [branch for branch in body if branch.tree == words[0]]
    repeats = len(words) > 2 and any(branch.category == words[1] for branch in own_tree)
    if not body or repeats or (own_tree and not _sums_to_one([branch.term for branch in own_tree])):
        return assemble([_branch(head), *body])
    try:
        return assemble(body)
    except InputError as error:
        raise InputError(f"{error} (the first line, {excerpt(head.text)}, was read as a title)") from None


def _branch(line: _Line) -> Branch:
    fields = line.text.split(None, 2)
    if len(fields) < 3:
        raise InputError(f"{line.place}expected 'tree category equation' but found {excerpt(line.text)}")
    return Branch(fields[0], fields[1], _term(fields[2], line.place), line.place)


def _read_easy(lines: list[_Line], categories: Sequence[str] | None) -> Specification:
    """One line a category. A blank line ends a tree, and so does a comment line after a whole tree."""
    count = sum(bool(line.text) for line in lines)
    labels = [str(label) for label in (range(1, count + 1) if categories is None else categories)]
    if len(labels) != count:
        raise InputError(f"the model has {count} categories, but {len(labels)} names were given")
    branches: list[Branch] = []
    tree: list[Branch] = []
    number = 1
    for line in lines:
        if line.text:
            label = labels[len(branches)]
            if any(branch.category == label for branch in tree):
                raise InputError(f"{line.place}the name '{label}' is given to two categories of one tree")
            tree.append(Branch(f"t{number}", label, _term(line.text, line.place), line.place))
            branches.append(tree[-1])
        elif tree and (line.blank or _sums_to_one([branch.term for branch in tree])):
            tree, number = [], number + 1
    return replace(
        assemble(branches, "a blank line between trees may be missing"), labelled=categories is not None
    )


def _term(text: str, place: str) -> Expression:
    try:
        term = parse_expression(text)
    except InputError as error:
        raise InputError(f"{place}{error}") from None
    if "[" in text:
        raise InputError(f"{place}square brackets in {excerpt(text)} are kept for the names of copies")
    return term


def _sums_to_one(terms: list[Expression]) -> bool:
    return not fault_in_sum(terms, sample_values([name for term in terms for name in names(term)]))
