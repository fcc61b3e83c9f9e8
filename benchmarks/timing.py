"""Measuring, and printing tables."""

import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from mptkit.engine.newton import _IN_USE

_STATUS = Path("/proc/self/status")
_MAIN = f"""
import atexit, os, sys
from mptkit.cli import main
if os.path.exists({str(_STATUS)!r}):
    atexit.register(lambda: print(open({str(_STATUS)!r}).read(), file=sys.stderr))
main()
"""


def seconds(job, repeats=1):
    """The median time of a job, and its last result."""
    times = []
    for _ in range(repeats):
        _IN_USE.clear()  # or a run could borrow the tapes of the one before
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def alone(job, *arguments):
    """The job's row, from a process of its own, with that process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, job, *arguments).result()


def _with_peak(job, *arguments):
    return job(*arguments) | _peak(_STATUS.read_text() if _STATUS.exists() else "")


def command(arguments, repeats=1, **environment):
    """The time of a whole mptkit process, and its peak memory. Empty if it refuses the input."""
    line = [sys.executable, "-c", _MAIN, *arguments]
    options = {"capture_output": True, "encoding": "utf-8", "env": os.environ | environment}
    elapsed, result = seconds(lambda: subprocess.run(line, **options), repeats)
    if result.returncode == 2:
        return {}
    result.check_returncode()
    return {"s": elapsed} | _peak(result.stderr)


def _peak(status):
    """Linux tells it. getrusage would include the memory of the process that started this one."""
    found = re.search(r"VmHWM:\s*(\d+)", status)
    return {"peak MB": int(found[1]) // 1024} if found else {}


def show(title, rows):
    print(f"\n{title}\n{pd.DataFrame(rows).fillna('-').to_string(index=False)}", flush=True)
