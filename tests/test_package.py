"""What an installation needs, wherever it is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLES, from_prior, simulated_people, two_ht

import mptkit as mk
from mptkit.cli.process import run

ROOT = Path(__file__).parents[1]


def test_the_citation_and_the_changelog_have_this_version():
    assert f"version: {mk.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"## {mk.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_a_missing_extra_says_how_to_install_it(monkeypatch, tmp_path, capsys):
    for module in ("shiny", "pyreadstat", "xarray", "distributed"):
        monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "data.sav").write_bytes(b"$FL2")
    scenario = mk.Scenario(two_ht(), {"d": 0.5, "g": 0.5}, trials=10)
    jobs = {
        "spss": lambda: mk.read_data(tmp_path / "data.sav", two_ht()),
        "arviz": lambda: from_prior(two_ht(), simulated_people()).to_arviz(),
        "dask": lambda: mk.recover(scenario, cluster="any", file=tmp_path / "study.jsonl"),
    }
    for extra, job in jobs.items():
        with pytest.raises(mk.InputError, match=rf'pip install "\.\[{extra}\]"'):
            job()
    assert (run(["app"]), 'pip install ".[app]"' in capsys.readouterr().err) == (2, True)


def test_accents_and_spaces_under_an_old_console(tmp_path):
    folder = tmp_path / "Études de Zoë [2]"
    folder.mkdir()
    model = shutil.copy(EXAMPLES / "recognition.eqn", folder / "modèle 1.eqn")

    def mptkit(*arguments):
        command = [
            sys.executable,
            "-X",
            "warn_default_encoding",
            "-W",
            "error::EncodingWarning:mptkit",
            "-m",
            "mptkit",
        ]
        environment = os.environ | {"PYTHONIOENCODING": "cp437"}
        return subprocess.run([*command, *arguments], capture_output=True, env=environment, check=True).stdout

    truth = [
        "--value",
        "d=0.6",
        "--value",
        "g=0.5",
        "--trials",
        "40",
        "--people",
        "3",
        "--by",
        "âge=młodzi,=1+1",
    ]
    (folder / "données.csv").write_bytes(mptkit("simulate", model, *truth))
    assert b"'=1+1" in (folder / "données.csv").read_bytes()
    printed = mptkit("fit", model, folder, "--id", "id", "--by", "âge", "--report", folder / "résumé.html")
    assert "by âge" in printed.decode("cp437")
    assert "d[młodzi]" in (folder / "résumé.html").read_text("utf-8")
