// What can be changed of a connector: its config and its offsets.

import { call, exchange, get, path, session } from "../lib/api.js";
import { configEditor } from "../lib/config-editor.js";
import { ask, button, form, toast } from "../lib/controls.js";
import { fill, h } from "../lib/dom.js";
import { indented, member } from "../lib/json-text.js";
import { onDemand } from "../lib/loading.js";
import { card, codeBlock, empty, titled } from "../lib/widgets.js";
import { connectorFrame } from "./connector-frame.js";

/** @import {Visit} from "../lib/types.js" */

/** @param {Visit} visit */
export async function configPage({ root, names: [name], signal }) {
  const address = path`/connectors/${name}/config`;
  const editor = configEditor(await get(address));
  async function save() {
    /** @type {{warnings?: string[]}} */
    const { warnings } = JSON.parse(await exchange("PUT", address, editor.area.value));
    toast("The config is saved.");
    warnings?.forEach((warning) => toast(warning, "warn"));
  }
  const note = h("p", "muted", "Saving a change restarts the tasks. A secret that is left as ******** is kept.");
  const content = session.mayChange ? form([note, editor.element], "Save", save) : editor.element;
  fill(root, connectorFrame(name, "Config", signal), card("Config", content));
}

/** @param {Visit} visit */
export function offsetsPage({ root, names: [name], signal }) {
  const address = path`/connectors/${name}/offsets`;
  let json = "[]";
  const offsets = onDemand(
    () => exchange("GET", address),
    (text) => {
      json = indented(member(text, "offsets"));
      return json === "[]" ? empty("No offsets", "The connector has stored no position.") : codeBlock(json, "Offsets");
    },
  );
  function edit() {
    const area = h("textarea", { rows: 16, spellcheck: "false", "aria-label": "Offsets" }, json);
    const warning = h(
      "p",
      "",
      "A sink skips or repeats records to match. Editing a PublicationSource's receipt can lose rows.",
    );
    ask("Edit the offsets", [warning, area], "Save", async () => {
      await exchange("PATCH", address, `{"offsets":${area.value}}`);
      await offsets.refresh();
    });
  }
  function reset() {
    const warning = h(
      "p",
      "",
      "A sink then applies its topics again from their start, and a source publishes its rows again.",
    );
    ask("Reset the offsets?", warning, "Reset", async () => {
      await call("DELETE", address);
      await offsets.refresh();
    });
  }
  const changes = session.mayChange ? [button("Edit", edit), button("Reset", reset, { class: "danger" })] : [];
  const note = h("p", "muted", "Offsets can be changed while the connector is stopped.");
  fill(
    root,
    connectorFrame(name, "Offsets", signal, ({ condition }) =>
      changes.forEach((one) => (one.disabled = condition !== "stopped")),
    ),
    card(titled("Offsets", button("Refresh", offsets.refresh), changes), note, offsets.element),
  );
}
