// The cards in which a new source's columns and children are chosen.

import { ask, button, checkbox, field, input, labelled, select } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { card, table, titled } from "../lib/widgets.js";

/** @import {ChildDraft, Draft} from "./draft.js" */
/** @typedef {{changed: () => void, redraw: () => void}} Listener `redraw` is for a change to the cards themselves. */

/** The id of the list that suggests the database's tables. */
export const TABLE_NAMES = "table-names";

/**
 * @param {string} label
 * @param {Set<string>} set
 * @param {string} name
 * @param {Listener} listener
 * @param {boolean} [isInverse] Whether a tick means that the name is not in the set.
 */
function membership(label, set, name, listener, isInverse = false) {
  return checkbox(label, set.has(name) !== isInverse, (checked) => {
    if (checked === isInverse) set.delete(name);
    else set.add(name);
    listener.changed();
  });
}

/**
 * @param {Draft} draft
 * @param {Listener} listener
 */
export function columnsCard(draft, listener) {
  const [own, published] = [draft.table.columns, (draft.referred ?? draft.table).columns];
  /**
   * @param {typeof own} columns
   * @param {string} name
   */
  const has = (columns, name) => columns.some((column) => column.name === name);
  return card(
    "Columns",
    table(
      [...own, ...published.filter(({ name }) => !has(own, name))],
      [
        { title: "Column", style: "long", cell: ({ name }) => h("code", "", name) },
        { title: "Type", style: "muted", cell: (column) => column.database_type },
        {
          title: "Publish",
          cell: ({ name }) =>
            has(published, name) && membership(`Publish ${name}`, draft.excluded, name, listener, true),
        },
        { title: "Key", cell: ({ name }) => has(own, name) && membership(`Key ${name}`, draft.key, name, listener) },
        {
          title: "Update trigger",
          cell: ({ name }) =>
            has(own, name) && membership(`Update trigger ${name}`, draft.updateTriggers, name, listener),
        },
      ],
    ),
    h(
      "p",
      "muted small",
      "With no key ticked, the table's own is used. With no update trigger ticked, every update is published.",
    ),
  );
}

/**
 * Buttons that add a child to the parent table, or to another child.
 * @param {Draft} draft
 * @param {ChildDraft | null} parent
 * @param {Listener} listener
 */
function offers(draft, parent, listener) {
  /** @param {string} name */
  const add = (name) => draft.addChild(name, parent).then(listener.redraw);
  /** @param {string} name */
  const isAdded = (name) => draft.children.some((child) => child.parent === parent && child.table.name === name);
  function addOther() {
    const name = input("", undefined, { list: TABLE_NAMES, required: true });
    ask(`Add a child to ${(parent ?? draft).table.name}`, field("Child table", name), "Add", () =>
      add(name.value.trim()),
    );
  }
  const suggested = new Set(
    (parent ?? draft).table.children.map((child) => child.name).filter((name) => !isAdded(name)),
  );
  return h(
    "div",
    "row",
    [...suggested].map((name) => button(`Add ${name}`, () => add(name))),
    button(parent ? "Nest another table" : "Add another table", addOther),
  );
}

/**
 * @param {Draft} draft
 * @param {ChildDraft} child
 * @param {Listener} listener
 */
function childBox(draft, child, listener) {
  /** @param {Partial<ChildDraft>} changes */
  function change(changes) {
    Object.assign(child, changes);
    listener.changed();
  }
  const index = draft.children.indexOf(child);
  function moveUp() {
    draft.children.splice(index - 1, 2, child, draft.children[index - 1]);
    listener.redraw();
  }
  function remove() {
    draft.removeChild(child);
    listener.redraw();
  }
  const names = child.table.columns.map((column) => column.name);
  const orders = names.map((name) => /** @type {[string, string]} */ ([name, name]));
  const title = child.parent ? `${child.table.name}, in ${child.parent.table.name}` : child.table.name;
  const mayMoveUp = index > 0 && draft.children[index - 1] !== child.parent;
  return h(
    "div",
    { class: "child stack tight", role: "group", "aria-label": title },
    titled(
      title,
      mayMoveUp && button("Move up", moveUp, { class: "quiet" }),
      button("Remove", remove, { class: "quiet" }),
    ),
    h(
      "div",
      "fields",
      field(
        "Field name",
        input(child.alias, (alias) => change({ alias })),
      ),
      field(
        "Join",
        input(child.join, (join) => change({ join }), { placeholder: "child_column=parent_column" }),
      ),
      field(
        "Order by",
        select([["", "Its key"], ...orders], child.orderBy, (orderBy) => change({ orderBy })),
      ),
      field(
        "Direction",
        select(
          [
            ["", "Ascending"],
            ["desc", "Descending"],
          ],
          child.isDescending ? "desc" : "",
          (order) => change({ isDescending: order === "desc" }),
        ),
      ),
    ),
    h(
      "div",
      "row",
      h("h3", "", "Columns"),
      names.map((name) => labelled(membership(name, child.excluded, name, listener, true))),
    ),
    labelled(
      checkbox("Publish the parent again when only this child changes", child.isWatched, (isWatched) =>
        change({ isWatched }),
      ),
    ),
    offers(draft, child, listener),
  );
}

/**
 * @param {Draft} draft
 * @param {Listener} listener
 */
export function childrenCard(draft, listener) {
  return card(
    "Children",
    h(
      "p",
      "muted small",
      "A child's rows travel inside their parent's record. Foreign keys suggest the tables and their joins.",
    ),
    draft.children.map((child) => childBox(draft, child, listener)),
    offers(draft, null, listener),
  );
}
