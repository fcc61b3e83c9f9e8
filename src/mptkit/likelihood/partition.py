"""What belongs to one part of a model, and how a large part falls into blocks."""

from typing import NamedTuple

import numpy as np

from mptkit.model.linkage import components

_SMALL = 14  # up to this many coordinates, random starts do well without blocks


class Members(NamedTuple):
    """Positions in the whole model. Each dict gives the coordinates on which its members depend."""

    coordinates: list[int]
    trees: dict[int, set[int]]
    constraints: dict[int, set[int]]
    quantities: dict[int, set[int]]
    defined: list[str]  # the parameters that are not coordinates, each after those that it uses


def find_blocks(members: Members) -> dict[int, int]:
    """Each coordinate's block, or −1 if it is shared. All are in block 0 where splitting gains nothing.

    The coordinates with the most neighbours are taken as shared, as many of them as makes the least sum
    of their number and the size of the largest block.
    """
    best, cost = dict.fromkeys(members.coordinates, 0), 0.75 * len(members.coordinates)
    if len(best) <= _SMALL:
        return best
    links = [*members.trees.values(), *members.constraints.values(), *members.quantities.values()]
    neighbours: dict[int, set[int]] = {i: set() for i in members.coordinates}
    for link in links:
        for i in link:
            neighbours[i] |= link
    for degree in sorted({len(own) for own in neighbours.values()}, reverse=True):
        shared = [i for i, own in neighbours.items() if len(own) >= degree]
        if len(shared) >= cost:
            break
        block = components([i for i, own in neighbours.items() if len(own) < degree], links)
        sizes = np.bincount(list(block.values()))
        if len(sizes) > 1 and len(shared) + sizes.max() < cost:
            best, cost = block | dict.fromkeys(shared, -1), len(shared) + sizes.max()
    return best
