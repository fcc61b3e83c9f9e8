"""Smith and Bayen (2004), Experiment 1: does stressing an intention change attention, or memory?

People judged whether a word's colour matched, and were to press another key on seeing a target word.
One group was told that this prospective-memory task mattered most (PMI), the other that the colour
task did (CMI). The counts are those that the paper prints.
"""

import mptkit as mk

COUNTS = {
    "instruction": ["PMI", "CMI"],
    "target_match.yes": [29, 45],
    "target_match.no": [7, 7],
    "target_match.pm": [60, 44],
    "target_nonmatch.yes": [4, 5],
    "target_nonmatch.no": [28, 46],
    "target_nonmatch.pm": [64, 45],
    "filler_match.yes": [720, 737],
    "filler_match.no": [165, 155],
    "filler_match.pm": [11, 4],
    "filler_nonmatch.yes": [61, 49],
    "filler_nonmatch.no": [824, 842],
    "filler_nonmatch.pm": [11, 5],
}

INTRODUCTION = """\
Smith and Bayen (2004), Experiment 1. One group was told that remembering to respond to target words
mattered most (PMI), the other that the ongoing colour task did (CMI). Does that change preparatory
attention (P), or the recognition of targets (M1)? C1 and C2 measure the colour task."""


def fit() -> mk.Fit:
    model = mk.catalog.prospective_memory().restrict("M1 = M2", "g = 0.1", "c = 0.5")
    return mk.fit(model, COUNTS, by="instruction")


def run() -> str:
    result = fit().summary(tests=["P[PMI] = P[CMI]", "M1[PMI] = M1[CMI]"], derive=["P[PMI] - P[CMI]"])
    return f"{INTRODUCTION}\n\n{result}"
