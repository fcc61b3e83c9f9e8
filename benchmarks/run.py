"""Times mptkit beside the R programs in one run, and prints the ratios.

    python benchmarks/run.py [PEERS.R] [--quick] [--only PART ...] [--workloads NAME ...] [--against COMMIT]

The cases are read from the folder `cases` beside the folder of peers.R. Without them, simulated data stand
in. `--quick` leaves out the R jobs that take minutes. Run nothing else meanwhile.
"""

import argparse
import platform
import tempfile
from pathlib import Path

import bayes
import features
import fits
import mixed
import participants
import reading
import release
import selection
import studies
import times
from cases import load_cases
from peers import Peers
from workloads import WORKLOADS

import mptkit as mk
from mptkit.engine.threads import cores

PARTS = {
    "fits": fits.run,
    "selection": selection.run,
    "bayes": bayes.run,
    "mixed": mixed.run,
    "participants": participants.run,
    "studies": studies.run,
    "reading": reading.run,
    "times": times.run,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="?", default="../shared/peers/peers.R", type=Path)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[*PARTS, "release", "features"])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help="on which every feature is timed")
    parser.add_argument(
        "--against", default="65df77b", help="the commit beside which the slowest jobs are timed"
    )
    arguments = parser.parse_args()
    print(
        f"mptkit {mk.__version__}, Python {platform.python_version()}, {platform.machine()}, {cores()} cores"
    )
    peers = Peers(arguments.peers, ["MPTinR", "mpt", "TreeBUGS"])
    wanted = arguments.only or [*PARTS, "release", "features"]
    folder = arguments.peers.parent.parent / "cases"
    with tempfile.TemporaryDirectory() as scratch:
        demo, cases = load_cases(folder, Path(scratch))
        for name, run in PARTS.items():
            if name in wanted:
                run(demo, cases, peers, arguments.quick)
    if "release" in wanted:
        release.run(arguments.against, folder)
    if "features" in wanted:
        features.run(arguments.workloads, peers, arguments.quick)


if __name__ == "__main__":
    main()
