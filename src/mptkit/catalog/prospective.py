"""Event-based prospective memory."""

from collections.abc import Callable

from mptkit.model.model import Model
from mptkit.model.nested import Node


def prospective_memory() -> Model:
    """The model of Smith and Bayen (2004), with three responses.

    While judging whether a word's colour matches, people are to press another key for a target word.
    The trees are `target_match`, `target_nonmatch`, `filler_match` and `filler_nonmatch`. Each has the
    categories `yes`, `no` and `pm`, so a column is called, for instance, `target_match.yes`.

    P: engaging in preparatory attention (the prospective component)
    M1, M2: recognising a target, and a filler, as such (the retrospective component)
    g: guessing that a word is a target
    C1, C2: detecting a match, and a non-match, of the colour
    c: guessing that the colour matches

    The seven parameters are not identified. The usual restrictions are `M1 = M2`, `c = 0.5`, and `g`
    equal to the share of trials with a target (0.1 in the paper).

    Smith, R. E., & Bayen, U. J. (2004). A multinomial model of event-based prospective memory.
    Journal of Experimental Psychology: Learning, Memory, and Cognition, 30, 756–777.
    """
    colours: dict[str, Node] = {
        "match": ("C1", "yes", ("c", "yes", "no")),
        "nonmatch": ("1-C2", ("c", "yes", "no"), "no"),
    }
    words: dict[str, Callable[[Node], Node]] = {
        "target": lambda colour: ("M1", "pm", ("g", "pm", colour)),
        "filler": lambda colour: ("M2", colour, ("g", "pm", colour)),
    }
    return Model.from_trees(
        {
            f"{word}_{match}": {"1-P": colour, "P": attended(colour)}
            for word, attended in words.items()
            for match, colour in colours.items()
        }
    )
