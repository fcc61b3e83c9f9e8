"""The R programs, run through peers.R."""

import json
import os
import shutil
import subprocess


class Peers:
    def __init__(self, script, packages):
        self._script = script
        self._installed = set()
        if not script.is_file():
            print(f"There is no {script}, so mptkit is timed alone.")
        elif not shutil.which("Rscript"):
            print("R is not installed, so mptkit is timed alone.")
        elif _loads("jsonlite"):
            self._installed = set(filter(_loads, packages))

    def has(self, package):
        return package in self._installed

    def run(self, package, job, case, **environment):
        """What the job printed, or None without the package. Its `seconds` leave out R's start-up."""
        return self.json(self._script, job, case, **environment) if self.has(package) else None

    def json(self, *arguments, **environment):
        command = ["Rscript", *arguments]
        result = subprocess.run(
            command, capture_output=True, text=True, check=True, env=os.environ | environment
        )
        return json.loads(result.stdout.splitlines()[-1])


def _loads(package):
    loaded = subprocess.run(["Rscript", "-e", f"library({package})"], capture_output=True).returncode == 0
    if not loaded:
        print(f"The R package {package} is not installed, so mptkit is timed without it.")
    return loaded
