// The choices that make a new source, and the config that follows from them.

import { get, path } from "../lib/api.js";

/** @import {Column, Config, Table} from "../lib/types.js" */

/**
 * @typedef {object} ChildDraft
 * @property {Table} table
 * @property {ChildDraft | null} parent
 * @property {string} alias
 * @property {string} join
 * @property {string} orderBy A column, or empty for the child's key.
 * @property {boolean} isDescending
 * @property {boolean} isWatched
 * @property {Set<string>} excluded
 */

/**
 * Names in a config are SQL's, so any but a plain one is quoted.
 * @param {string} name
 */
const quoted = (name) => (/^[a-z_][a-z0-9_]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`);

/**
 * In the table's order.
 * @param {Column[]} columns
 * @param {(name: string) => boolean} isChosen
 */
const listed = (columns, isChosen) =>
  columns
    .map((column) => column.name)
    .filter(isChosen)
    .map(quoted)
    .join(",");

/**
 * Empty while nothing is left out, so that columns that are added later are published too.
 * @param {Column[]} columns
 * @param {Set<string>} excluded
 */
function included(columns, excluded) {
  if (!columns.some((column) => excluded.has(column.name))) return "";
  const kept = listed(columns, (name) => !excluded.has(name));
  if (!kept) throw new Error("Tick at least one column of each table.");
  return kept;
}

export class Draft {
  name = "";
  topic = "";
  /** @type {Table | null} The table or view that rows are read from, if it is not the parent. */
  referred = null;
  isByReference = false;
  /** @type {Set<string>} */
  excluded = new Set();
  /** @type {Set<string>} */
  updateTriggers = new Set();
  /** @type {ChildDraft[]} */
  children = [];

  /**
   * @param {string} database
   * @param {Table} table
   */
  constructor(database, table) {
    this.database = database;
    this.table = table;
    this.key = new Set(table.key);
  }

  /**
   * @param {string} database
   * @param {string} name
   * @returns {Promise<Table>}
   */
  static describe(database, name) {
    return get(path`/databases/${database}/tables/${name}`);
  }

  /**
   * @param {string} name
   * @param {ChildDraft | null} parent
   */
  async addChild(name, parent) {
    const table = await Draft.describe(this.database, name);
    const join = (parent ?? this).table.children.find((child) => child.name === table.name)?.join ?? "";
    const stem = table.table.replace(/\W/g, "_").replace(/^\d/, "_$&");
    let alias = stem;
    for (let number = 2; this.children.some((child) => child.alias === alias); number++) alias = `${stem}_${number}`;
    this.children.push({
      table,
      parent,
      alias,
      join,
      orderBy: "",
      isDescending: false,
      isWatched: false,
      excluded: new Set(),
    });
  }

  /** @param {ChildDraft} child It goes with its own children. */
  removeChild(child) {
    this.children.filter((other) => other.parent === child).forEach((other) => this.removeChild(other));
    this.children = this.children.filter((other) => other !== child);
  }

  /** Reads every table anew. The choices stay, as far as their columns do. */
  async refresh() {
    for (const holder of [this, ...this.children])
      holder.table = await Draft.describe(this.database, holder.table.name);
    this.referred &&= await Draft.describe(this.database, this.referred.name);
  }

  /** @returns {Config} */
  config() {
    const { columns, key } = this.table;
    const hasOwnKey = this.key.size === key.length && key.every((name) => this.key.has(name));
    const entries = [
      ["name", this.name],
      ["connector.class", "PublicationSource"],
      ["connection.name", this.database],
      ["tables", this.table.name],
      ["topic", this.topic],
      ["key.columns", hasOwnKey ? "" : listed(columns, (name) => this.key.has(name))],
      ["columns.include", included((this.referred ?? this.table).columns, this.excluded)],
      ["update.trigger.columns", listed(columns, (name) => this.updateTriggers.has(name))],
      ["storage.mode", this.isByReference ? "reference" : ""],
      ["referred.object", this.referred?.name],
      ["children", this.children.map((child) => child.alias).join(",")],
      ...this.children.flatMap(childEntries),
    ];
    return Object.fromEntries(entries.filter(([, value]) => value));
  }
}

/** @param {ChildDraft} child */
function childEntries(child) {
  const { columns, key } = child.table;
  const named = listed(columns, (name) => name === child.orderBy);
  const order = named ? [named] : child.isDescending ? key.map(quoted) : [];
  return Object.entries({
    table: child.table.name,
    parent: child.parent?.alias,
    join: child.join,
    "order.by": order.map((name) => (child.isDescending ? `${name} desc` : name)).join(","),
    columns: included(columns, child.excluded),
    watch: child.isWatched ? "true" : "",
  }).map(([setting, value]) => [`children.${child.alias}.${setting}`, value]);
}
