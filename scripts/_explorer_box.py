"""A box for a number, which loses no input and always comes to agree with the page.

marimo's own controls pass on only their latest value, and must be made anew to show another. This
one lasts, and keeps a list of what the user has done, which the server works through in order.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import anywidget
import marimo
import traitlets

_SCRIPT = """
const LOOK = "border: 1px solid #8886; border-radius: 4px; padding: 0 0.6em; margin-left: 0.4em;";
const add = (tag, to, values) => Object.assign(to.appendChild(document.createElement(tag)), values);

export default { render({ model, el }) {
    const name = model.get("name"), label = add("label", el, { textContent: name });
    const input = add("input", label, { type: "number", min: 0, style: LOOK + "width: 7em" });
    let isTyping = false;

    const latest = () => model.get("actions").at(-1)?.[0] ?? 0;
    const act = (kind, number) => {
        const action = [Math.max(Date.now(), latest() + 1), kind, number];
        model.set("actions", [...model.get("actions").slice(-500), action]);
        model.save_changes();
    };
    const show = () => {
        const { done, value, last, address } = model.get("shown");
        input.max = last;
        if (isTyping || latest() > done) return;
        input.value = value;
        const url = new URL(location);
        Object.entries(address).forEach(entry => url.searchParams.set(...entry));
        history.replaceState(history.state, "", url);
    };
    input.oninput = () => isTyping = true;
    input.onblur = () => { isTyping = false; show(); };
    input.onchange = () => {
        isTyping = false;
        input.value === "" ? show() : act("go", input.valueAsNumber);
    };
    for (const [textContent, by] of name === "Sample" ? [["Previous", -1], ["Next", 1]] : [])
        add("button", el, { textContent, style: LOOK, onclick: () => act("step", by) });
    const hear = event => {
        const cell = event.target.closest("[data-frame]");
        if (cell && name === "Frame") act("go", Number(cell.dataset.frame));
    };
    document.addEventListener("click", hear);
    model.on("change:shown", show);
    show();
    return () => { document.removeEventListener("click", hear); model.off("change:shown", show); };
} }
"""


class _Widget(anywidget.AnyWidget):
    _esm = _SCRIPT
    name = traitlets.Unicode().tag(sync=True)
    # Each is its time, its kind and a number.
    actions: Any = traitlets.List().tag(sync=True)
    shown: Any = traitlets.Dict({"done": 0, "value": 0, "last": 0, "address": {}}).tag(sync=True)


class Box:
    """The box "Sample" with its two buttons, or the box "Frame", which also hears the board.

    `handlers` has what to do for "go" and "step". `send` is called after a round of those.
    """

    def __init__(
        self, name: str, handlers: Mapping[str, Callable[[Any], None]], send: Callable[[], None]
    ) -> None:
        self._handlers, self._send, self._done = handlers, send, 0
        self._widget = _Widget(name=name)
        self._widget.observe(self._work_through, "actions")
        self.control = marimo.ui.anywidget(self._widget)

    def _work_through(self, change: Any) -> None:
        for time, kind, number in change["new"]:
            if time > self._done:
                self._done = time
                self._handlers[kind](number)
        self._send()

    def show(self, value: int, last: int, address: Mapping[str, str]) -> None:
        """Set the number, and some of the page's address, so that a reload comes back here."""
        self._widget.shown = {"done": self._done, "value": value, "last": last, "address": address}
