// One publication's metadata, and a database's history.

import { get, path, query, session } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { capitalized, count, counted, duration, moment } from "../lib/format.js";
import { badge, card, empty, facts, heading, link, notice, table, toneOf } from "../lib/widgets.js";
import { catalogFrame } from "./catalog-frame.js";

/** @import {Backlog, Column, Publication, Visit} from "../lib/types.js" */

/** @param {Visit} visit */
export async function publicationPage({ root, names: [database, name] }) {
  /** @type {Publication & {publishing_table: string | null, triggers: string[], owner: string | null, backlog: Backlog | null, columns: Column[]}} */
  const found = await get(path`/databases/${database}/publications/${name}`);
  const { backlog } = found;
  const build =
    session.mayChange && link(`/new${query({ database, table: found.name })}`, "New connector", "button primary");
  const capture = facts([
    ["Publishing table", h("code", "", found.publishing_table ?? "–")],
    ["Triggers", h("code", "", found.triggers.join(", ") || "–")],
    ["Read by", found.owner ?? "No connector"],
    ["Backlog", backlog ? counted(backlog.rows_waiting, "row") : "–"],
    ["Oldest row", duration(backlog?.oldest_age_ms)],
    ["Failed rows", count(backlog?.rows_failed)],
  ]);
  const times = facts([
    ["Requested", moment(found.requested_ms)],
    ["Subscribed", moment(found.subscribed_ms)],
    [`${found.state} since`, moment(found.since_ms)],
  ]);
  const columns = table(found.columns, [
    { title: "Column", cell: (column) => h("code", "", column.name) },
    { title: "Database type", cell: (column) => column.database_type },
    { title: "Avro type", cell: (column) => column.avro_type },
    { title: "XSD type", cell: (column) => column.xsd_type },
    { title: "Notes", cell: (column) => (column.key ? "Key" : column.nullable ? "" : "Not null") },
  ]);
  fill(
    root,
    heading(
      found.name,
      [badge(found.state), link(path`/publications/${database}`, `All publications of ${database}`)],
      build,
    ),
    found.reason && notice(toneOf(found.state), found.state, found.reason),
    h("div", "halves", card("Capture", capture), card("Times", times)),
    card("Columns", columns),
  );
}

/** @param {Visit} visit */
export async function historyPage({ root, names }) {
  const { database, frame } = await catalogFrame(names[0], "History");
  if (!database) return fill(root, frame);
  /** @type {{at_ms: number, action: string, by: string | null, account: string | null, requested: number, succeeded: number}[]} */
  const entries = await get(path`/databases/${database}/history`);
  const content =
    entries.length === 0
      ? empty("No history yet", "Each change to the publications is listed here, with who made it.")
      : table(entries, [
          { title: "Time", cell: (entry) => moment(entry.at_ms) },
          { title: "Action", cell: (entry) => capitalized(entry.action) },
          { title: "By", cell: (entry) => entry.by ?? "–" },
          { title: "Database account", cell: (entry) => entry.account ?? "–" },
          {
            title: "Succeeded",
            style: "number",
            cell: (entry) => `${count(entry.succeeded)} of ${count(entry.requested)}`,
          },
        ]);
  fill(root, frame, card(null, content));
}
