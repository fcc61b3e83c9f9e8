"""`python -m mptkit`."""

from mptkit.cli import main

main()
