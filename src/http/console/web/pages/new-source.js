// Builds a source from a parent table, and shows what it would make before anything is created.

import { call, get, messageOf, path } from "../lib/api.js";
import { problemList, problemsOf } from "../lib/config-editor.js";
import { button, field, form, input, select, toast } from "../lib/controls.js";
import { fill, h } from "../lib/dom.js";
import { onDemand } from "../lib/loading.js";
import { card, codeBlock, empty, notice, titled } from "../lib/widgets.js";
import { noDatabases } from "./catalog-frame.js";
import { TABLE_NAMES, childrenCard, columnsCard } from "./draft-cards.js";
import { Draft } from "./draft.js";
import { create, editAsJson, newConnectorFrame } from "./new-from-json.js";

/** @import {Database, ListedTable, Preview, Visit} from "../lib/types.js" */

/** @param {unknown} value */
const json = (value) => JSON.stringify(value, null, 2);

/** @param {Draft} draft */
function previewPane(draft) {
  const config = h("div", "stack");
  const check = onDemand(
    async () => {
      const settings = draft.config();
      fill(config, codeBlock(json(settings), "Config"));
      const problems = await problemsOf(json(settings));
      return problems.length ? problems : /** @type {Preview} */ (await call("POST", "/connector-preview", settings));
    },
    (preview) => {
      if (Array.isArray(preview)) return problemList(preview);
      const schemas = preview.tables.map((one) =>
        json({ topic: one.topic, key: one.key_schema, value: one.value_schema }),
      );
      const sql = preview.sql.map((statement) => `${statement.replace(/;\s*$/, "")};`).join("\n\n");
      return [
        ...preview.warnings.map((warning) => notice("warn", "Warning", warning)),
        card("Avro schema", codeBlock(schemas.join("\n"), "Avro schema")),
        card("SQL", sql ? codeBlock(sql, "SQL") : h("p", "muted", "The capture is in place already.")),
      ];
    },
    "This connector would not work",
  );
  const edit = button("Edit as JSON", () => editAsJson(draft.config()));
  const submit = form(config, "Create", () => create(json(draft.config())), edit);
  const element = h("div", "stack", card("Config", submit), check.element);
  return { element, changed: check.afterTyping };
}

/**
 * @param {Draft} draft
 * @param {import("./draft-cards.js").Listener} listener
 */
function recordCard(draft, listener) {
  /** @param {"name" | "topic"} what */
  const text = (what) =>
    input(draft[what], (value) => {
      draft[what] = value.trim();
      listener.changed();
    });
  /** @param {string} mode */
  function store(mode) {
    [draft.isByReference, draft.referred] = [mode === "reference", null];
    listener.redraw();
  }
  const referred = input(draft.referred?.name ?? "", undefined, {
    list: TABLE_NAMES,
    placeholder: draft.table.name,
    disabled: !draft.isByReference,
  });
  referred.addEventListener("change", async () => {
    try {
      draft.referred = referred.value.trim() ? await Draft.describe(draft.database, referred.value.trim()) : null;
    } catch (error) {
      toast(messageOf(error), "bad");
    }
    listener.redraw();
  });
  const modes = select(
    [
      ["value", "By value"],
      ["reference", "By reference"],
    ],
    draft.isByReference ? "reference" : "value",
    store,
  );
  return card(
    "Connector",
    h("div", "fields", field("Name", text("name")), field("Topic", text("topic"))),
    h(
      "div",
      "fields",
      field("Stage rows", modes, "By reference sends a row's latest state."),
      field("Referred object", referred, "A table or view to read by key."),
    ),
  );
}

/** @param {Visit} visit */
export async function newSourcePage({ root, search }) {
  const frame = newConnectorFrame("Source from a table");
  /** @type {Database[]} */
  const databases = await get("/databases");
  if (databases.length === 0) return fill(root, frame, noDatabases());
  let database = search.get("database") ?? databases[0].name;
  /** @type {ListedTable[]} */
  let tables = [];
  /** @type {(() => Promise<void>) | null} */
  let refreshDraft = null;
  const [suggestions, work] = [h("datalist", { id: TABLE_NAMES }), h("div", "stack")];

  async function listTables() {
    tables = await get(path`/databases/${database}/tables`);
    fill(
      suggestions,
      tables.map((one) => h("option", { value: one.name }, one.state)),
    );
  }

  async function chooseParent() {
    const [name, within] = [parent.value.trim(), database];
    refreshDraft = null;
    if (!tables.some((one) => one.name === name))
      return fill(
        work,
        card(
          null,
          empty("Pick a parent table", "Each of its rows becomes one record, together with the children that you add."),
        ),
      );
    const draft = new Draft(database, await Draft.describe(database, name));
    if (name !== parent.value.trim() || within !== database) return;
    draft.topic = `${database}.${draft.table.table}`.replace(/[^\w.-]/g, "_");
    draft.name = `${draft.table.table}-out`;
    const [cards, preview] = [h("div", "stack"), previewPane(draft)];
    const listener = { changed: preview.changed, redraw };
    function redraw() {
      fill(cards, recordCard(draft, listener), columnsCard(draft, listener), childrenCard(draft, listener));
      preview.changed();
    }
    refreshDraft = () => draft.refresh().then(redraw);
    redraw();
    fill(work, h("div", "halves", cards, preview.element));
  }

  /** @param {unknown} error */
  const showFailure = (error) => fill(work, notice("bad", "The database cannot be read", messageOf(error)));

  /** @param {string} name */
  function chooseDatabase(name) {
    [database, parent.value] = [name, ""];
    return listTables().then(chooseParent).catch(showFailure);
  }

  async function refresh() {
    await listTables();
    await (refreshDraft ?? chooseParent)();
    toast("The schema was read anew.");
  }

  const parent = input(search.get("table") ?? "", () => chooseParent().catch(showFailure), {
    list: TABLE_NAMES,
    placeholder: "Type to search",
  });
  const choice = select(
    databases.map(({ name }) => [name, name]),
    database,
    chooseDatabase,
  );
  await listTables().then(chooseParent).catch(showFailure);
  const fields = h("div", "fields", field("Database", choice), field("Parent table", parent));
  fill(root, frame, card(titled("Table", button("Refresh the schema", refresh)), fields, suggestions), work);
}
