"""Where the equations come from: the catalogue, a file, or the keyboard."""

from collections.abc import Callable
from contextlib import suppress

from shiny import reactive, ui

import mptkit as mk
from mptkit.app.steps import BlockedError, Steps

_OWN, _FILE = "", "file"
CHOICES = {_OWN: "My own equations"} | {name: name for name in mk.catalog.ENTRIES}


def serve_equations(steps: Steps) -> tuple[Callable[[], mk.Model], Callable[[], str | None]]:
    """The model; and its file, if that is a project and so has data too."""
    given, shelf = steps.given, _Shelf()

    @reactive.calc
    def upload() -> str | None:
        return next(iter(steps.folder.kept(given.model_file())), None)

    @steps.step
    def file() -> mk.Model | None:
        return mk.read_model(path) if (path := upload()) else None

    @steps.step
    def entry() -> mk.Model | None:
        name, options = given.catalogue(), given.options().strip()
        if name not in mk.catalog.ENTRIES:
            return None
        if "." in options:
            raise mk.InputError("an option cannot name a file here")
        return mk.read_model(f"{name}:{options}" if options else name)

    def show(choice: str, model: mk.Model | None) -> None:
        with reactive.isolate():
            ui.update_text_area("equations", value=shelf.exchange(given.equations(), choice, model))
            ui.update_select("catalogue", selected=choice, choices=shelf.choices | CHOICES)

    @reactive.effect
    def _open_file() -> None:
        with suppress(BlockedError):
            if model := file():
                shelf.choices[_FILE] = "The file that I opened"
                show(_FILE, model)

    @reactive.effect
    @reactive.event(given.catalogue, ignore_init=True)
    def _clear_options() -> None:
        ui.update_text("options", value="")

    @reactive.effect
    @reactive.event(given.catalogue, given.options, ignore_init=True)
    def _open_choice() -> None:
        with suppress(BlockedError):
            model = file() if given.catalogue() == _FILE else entry()
            if given.catalogue() != shelf.choice or model != shelf.model:
                show(given.catalogue(), model)

    @steps.step
    def equations() -> mk.Model:
        file() if given.catalogue() == _FILE else entry()  # or the text would be that of an earlier choice
        text, opened = given.equations(), shelf.model
        if not text.strip():
            raise BlockedError("Choose a model from the catalogue, open a file, or type equations.")
        return opened if opened is not None and text.strip() == str(opened) else mk.Model.parse(text)

    return equations, lambda: own if (own := upload() or "").lower().endswith(".mpt") else None


class _Shelf:
    """Whatever was typed stays available as a choice."""

    def __init__(self) -> None:
        self.choice, self.choices, self._texts = _OWN, {_OWN: CHOICES[_OWN]}, {_OWN: ""}
        self.model: mk.Model | None = None  # stands for the text until that is edited

    def exchange(self, text: str, choice: str, model: mk.Model | None) -> str:
        """Keep the present text, and return that of the new choice."""
        if self.choice in self._texts:
            self._texts[self.choice] = text
        elif text.strip() not in ("", str(self.model)):
            key = f"edited {len(self._texts)}"
            self._texts[key], self.choices[key] = text, f"{self.choice}, as I edited it ({len(self._texts)})"
        self.choice, self.model = choice, model
        return self._texts.get(choice, str(model))
