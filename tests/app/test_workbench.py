"""Editing a project and taking results out of it, in a real Chromium."""

import json
import random
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from browsing import User
from playwright.sync_api import Error, expect
from support import EXAMPLES, two_ht

import mptkit as mk
from mptkit.analyses import KINDS
from mptkit.app.screens.results import shown

pytestmark = pytest.mark.slow

RESULT = "#result.current"


def test_one_click_gives_a_fit_whose_numbers_mptkit_run_repeats(user):
    user.page.goto(user.server.address)
    expect(user("#catalogue .card")).to_have_count(len(mk.catalog.ENTRIES))
    expect(user("#studies .card")).to_have_count(5)
    user.press("Pair clustering", "#catalogue")
    user.fill("#option-test-input", "r[young] = r[old]")
    expect(user(RESULT)).to_contain_text("Test of")
    user("#project-menu summary").click()
    project = user.download("Download as a .mptkit file", "#project-menu")
    printed = subprocess.run(
        [sys.executable, "-m", "mptkit", "run", project], capture_output=True, encoding="utf-8"
    )
    words = " ".join(printed.stdout.split())
    on_screen = [" ".join(line.split()) for line in user(f"{RESULT} .mptkit").inner_text().splitlines()]
    with_numbers = [line for line in on_screen if re.search(r"\.\d", line)]
    assert len(with_numbers) > 10
    assert [line for line in with_numbers if line not in words] == []


def test_a_new_user_types_a_model_and_counts_and_excludes_a_participant(user):
    user.page.goto(user.server.address)
    user.press("New project")
    user.fill("#editor textarea", str(two_ht()))
    user.data()
    user.press("Type counts")
    user("[aria-label='hit, row 1']").focus()
    for count in ("80", "20", "10", "90"):
        user.page.keyboard.type(count)
        user.page.keyboard.press("Tab")
    user("[aria-label='hit, row 2']").evaluate(
        """(cell, text) => {
            const clipboardData = new DataTransfer();
            clipboardData.setData("text", text);
            cell.focus();
            cell.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
        }""",
        "60\t40\t30\t70\n50\t50\t45\t55\n",
    )
    expect(user("[aria-label='hit, row 2']")).to_have_value("60")
    user("[aria-label='Include 3']").uncheck()
    user.go("Model")
    expect(user("#row-d")).to_contain_text("0.500")  # 140 hits less 40 false alarms, of 200 each


def test_conditions_in_the_headers_a_sheet_and_covariates_are_chosen(user, ageing, tmp_path):
    counts = pd.read_csv(EXAMPLES / "simulated-conditions.csv")
    with pd.ExcelWriter("two.xlsx", engine="xlsxwriter") as book:
        counts[:5].to_excel(book, sheet_name="Pilot", index=False)
        counts.to_excel(book, sheet_name="Main", index=False)
    user.open(ageing)
    user.data()
    user.upload("open-data", tmp_path / "two.xlsx")
    user.select("#option-sheet-input", "Main")
    user.fill("#option-within [name=typed]", "load = high, low")
    user.upload(
        "open-covariates", ("sites.csv", counts[["id"]].assign(site=counts.id % 2).to_csv(index=False))
    )
    user.tick("by", "site")
    user.go("Pooled fit")
    expect(user(RESULT)).to_contain_text("d[1,high]")
    expect(user(RESULT)).to_contain_text(f"{len(counts)} participants")


def test_response_times_take_a_unit_and_a_window(user):
    user.page.goto(user.server.address)
    user.upload("open-project", EXAMPLES / "recognition-exgauss.eqn")
    user.data()
    user.upload("open-data", EXAMPLES / "simulated-times.csv")
    user.fill("#option-window-input", "rt = 300")
    expect(user("#notice")).to_contain_text("“Window” a lowest and a highest value")
    user.fill("#option-window-input", "rt = 300, 2000")
    user.fill("#option-units-input", "rt = ms")
    inside = pd.read_csv(EXAMPLES / "simulated-times.csv").rt.between(300, 2000).sum()
    user.go("Pooled fit")
    expect(user(RESULT)).to_contain_text(f"{inside:,} observations")
    assert user.saved.data.options == {"window": {"rt": [300, 2000]}, "units": {"rt": "ms"}}


def test_rapid_changes_of_one_control_keep_the_text_and_the_focus(user, ageing):
    user.open(ageing)
    user.go("2HTM")
    field = user("#row-g [name=value]")
    field.press_sequentially("0.4321", delay=370)  # Each answer arrives at about the time of the next key.
    for _ in range(20):
        field.press("Backspace")
        field.press("5")
    user.finished()
    expect(field).to_be_focused()
    expect(field).to_have_value("0.4325")
    assert user.saved.models["2HTM"].restrictions == ("g = 0.4325",)


def test_undo_redo_save_as_and_delete(user, ageing):
    user.open(ageing)
    user.tick("by", "age")
    user.press("Remove", "#heading")
    user.press("Undo")
    user.press("Undo")
    assert user.saved == ageing
    user.press("Redo")
    original = user.file
    user.page.on("dialog", lambda dialog: dialog.accept("A copy"))
    user("#project-menu summary").click()
    user.press("Save as")
    assert (user.saved.title, user.saved.design) == ("A copy", {"by": ["age"]})
    copy = user.file
    user("#project-menu summary").click()
    user.press("Delete")
    expect(user("#recent li").first).to_contain_text("Ageing")
    assert (original.exists(), copy.exists()) == (True, False)


def test_two_tabs_never_overwrite_each_other(user, browser, ageing):
    user.open(ageing)
    user.finished()
    # A tab looks for changes a second after it has loaded, and when it gets the focus. Here the user types
    # before it has heard of them.
    user.page.evaluate("addEventListener('focus', (event) => event.stopImmediatePropagation(), true)")
    user.page.evaluate("new Promise((resume) => setTimeout(resume, 1000))")
    other = User(browser.new_page(), user.server)
    other.page.goto(user.page.url)
    other.fill("#option-test-input", "g = 0.5")
    user.fill("#option-test-input", "d = 0.5")
    other.page.close()
    expect(user("#notice")).to_contain_text("changed in another tab")
    expect(user("#option-test-input")).to_have_value("g = 0.5")
    assert user.saved.analyses["Pooled fit"].options == {"test": ["g = 0.5"]}


def test_a_long_job_survives_a_reload_and_can_be_cancelled(user, ageing):
    """With a bootstrap, each hypothesis gets a million replicates of its own."""
    user.open(ageing.with_analysis("Pooled fit", "fit", test=[f"d = 0.{k}" for k in range(500, 600, 2)]))
    expect(user(RESULT)).to_be_visible()
    user.fill("#option-bootstrap-input", "1000000")
    job = user("#computing [name=job]").input_value()
    user.page.reload()
    expect(user("#computing [name=job]")).to_have_value(job)
    expect(user("#computing progress[value]")).to_be_visible()
    expect(user("#result.old")).to_be_visible()
    user.press("Cancel")
    expect(user("#computing")).to_contain_text("Cancelled")
    user.press("Run again")
    expect(user("#computing progress")).to_be_visible()
    user.press("Undo")
    expect(user(RESULT)).to_be_visible()


def test_tables_figures_and_reports_come_out(user, ageing):
    user.open(ageing)
    expected = ageing.run("Pooled fit").tables()["parameters"]["estimate"]
    assert pd.read_csv(user.download("CSV", "#tables"))["estimate"].tolist() == pytest.approx(expected)
    assert pd.read_excel(user.download("Excel", "#tables"), engine="openpyxl")[
        "estimate"
    ].tolist() == pytest.approx(expected)
    for kind, mark in {"SVG": b"<svg", "PDF": b"%PDF", "PNG": b"\x89PNG"}.items():
        assert mark in user.download(kind, "#figures").read_bytes()[:300]
    assert f"{expected[0]:.4f}" in user.download("Report as a web page").read_text("utf-8")
    with zipfile.ZipFile(user.download("Report for Word")) as document:
        assert f"{expected[0]:.4f}" in document.read("word/document.xml").decode()


QUICK = {
    "mixed": {"common": "g"},
    "fit": {"test": "d = 0.5", "bootstrap": 50, "homogeneity": True, "rename": "d=Detection"},
    "bayes": {"prior_only": True, "draws": 100, "contrast": "d - g"},
    "compare-bayes": {"population": "complete-pooling"},
    "classes": {"classes": "1-2", "starts": 4, "trait": False},
    "partition": {"on": "age", "draws": 99},
    "power": {"like": True, "test": "d = 0.5", "simulate": 0},
    "recover": {"like": True, "replicates": 10},
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_downloaded_script_of_each_analysis_runs_and_gives_its_result(user, ageing, kind, capsys):
    project = ageing.with_model("Unbiased", EXAMPLES / "recognition.eqn", where="g = 0.5")
    user.open(project.without(analysis="Pooled fit").with_analysis("It", kind, **QUICK.get(kind, {})))
    expect(user(RESULT)).to_be_visible()
    with zipfile.ZipFile(user.download("Python script, with its data")) as archive:
        archive.extractall()
    exec(compile(Path("repeat-analysis.py").read_text("utf-8"), "script", "exec"), {})
    printed = set(capsys.readouterr().out.split())
    numbers = [cell for cell in user(f"{RESULT} td").all_inner_texts() if cell.replace(".", "").isdigit()]
    assert printed
    assert [number for number in numbers if number not in printed] == []


def test_users_text_stays_text(user, ageing):
    label = "<img src=x onerror=alert(1)>"
    counts = (
        (EXAMPLES / "simulated-recognition.csv").read_text().replace("young", label).replace("age", "<b>age")
    )
    project = ageing.with_data(mk.InputFile("<i>.csv", counts.encode())).with_design(by="<b>age")
    user.open(project.renamed(label, model="2HTM").renamed(label, analysis="Pooled fit"))
    for place in ("analysis", "model", "data"):
        user(f"nav a[href$='/{place}/0']").click()
        user.answered()
        expect(user("main")).to_contain_text(label)
        assert user("img[src=x]").count() == 0


TEXTS = ["", "0.5", "0.3", "g = 0.5", "d = g", "d[young] = d[old]", "d <", "x", "2", "-1", "age", "a=b", "'<"]
# The walk stays in its project, and leaves out the analyses that take long.
AVOIDED = "[data-action^=download] *, #project-menu *, .brand, [type=hidden], [type=file], :disabled"
CONTROLS = f":is(a[href], button, input, select, textarea, summary):not({AVOIDED})"
SLOW_KINDS = json.dumps([kind for kind in KINDS if kind not in ("fit", "each", "compare", "check", "power")])
PICK = f"""(share) => {{
    const all = [...document.querySelectorAll({json.dumps(CONTROLS)})].filter((each) =>
        each.checkVisibility() && !(each.name === "kind" && {SLOW_KINDS}.includes(each.value)));
    return all[Math.floor(share * all.length)];
}}"""


def act_at_random(user, chance):
    """Use one of the visible controls, without waiting for the answer."""
    element = user.page.evaluate_handle(PICK, chance.random()).as_element()
    text, share = chance.choice(TEXTS), chance.random()
    kind = element.evaluate("each => each.type")
    try:
        if kind == "select-one":
            size = element.evaluate("each => each.length")
            element.select_option(index=int(share * size), force=True, timeout=2000)
        elif kind in ("text", "textarea", "number"):
            element.fill(str(int(share * 4)) if kind == "number" else text, force=True, timeout=2000)
        else:
            return element.evaluate("each => each.isConnected && (each.focus(), each.click(), true)")
    except Error:  # An answer has just taken the control away.
        return False
    return True


def test_a_random_walk_never_ends_in_a_dead_page_a_loop_or_an_old_result_shown_as_current(user, ageing):
    chance, actions, compared = random.Random(1), 0, 0
    start = ageing.with_model("Rival", EXAMPLES / "recognition.eqn", where="g = 0.5")
    while actions < 300:
        user.open(start.with_analysis("Comparison", "compare"))
        for _ in range(3):
            for _ in range(10):
                actions += act_at_random(user, chance)
            user.page.evaluate("document.activeElement.blur()")
            user.answered()
            for link in (
                user("nav a[href*='/analysis/']").all()[:1] if "/analysis/" not in user.page.url else []
            ):
                link.click()
            user.finished()  # In a loop it never would.
            assert user("body").get_attribute("data-revision") == user.saved.revision
            if user(RESULT).count():
                fresh = shown(user.saved, user("#rename input").get_attribute("value"))
                assert user(RESULT).evaluate(
                    """(result, html) => result.querySelector(".mptkit").textContent ===
                        new DOMParser().parseFromString(html, "text/html").body.textContent""",
                    str(fresh.html),
                )
                compared += 1
    assert compared >= 10
