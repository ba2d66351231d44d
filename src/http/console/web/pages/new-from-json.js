// Creates a connector of any class from its config.

import { exchange, get, path } from "../lib/api.js";
import { configEditor } from "../lib/config-editor.js";
import { field, form, select, toast } from "../lib/controls.js";
import { fill, h } from "../lib/dom.js";
import { card, heading, tabLinks } from "../lib/widgets.js";

/** @import {Config, Summary, Visit} from "../lib/types.js" */

const MOST_LISTED_TOPICS = 50;

/** @type {Record<string, Config>} */
const TEMPLATES = {
  SubscriptionSink: { "connection.url": "", topics: "", "auto.create": "true" },
  PublicationSource: { "connection.url": "", tables: "" },
  QuerySource: { "connection.url": "", query: "", topic: "" },
};

/** @type {Config | null} */
let handedOver = null;

/** @param {Config} config It may need settings that the builder lacks. */
export function editAsJson(config) {
  handedOver = config;
  location.hash = "/new/json";
}

/** @param {string} tab */
export function newConnectorFrame(tab) {
  return [
    heading("New connector", "Nothing is created until you say so"),
    h(
      "nav",
      { "aria-label": "Ways to make one" },
      tabLinks(
        [
          ["/new", "Source from a table"],
          ["/new/json", "Sink, or any config"],
        ],
        tab,
      ),
    ),
  ];
}

/** @param {string} json A flat config, with its name. */
export async function create(json) {
  const { name } = JSON.parse(json);
  /** @type {{name: string, warnings?: string[]}} */
  const made = JSON.parse(
    await exchange("POST", "/connectors", `{"name":${JSON.stringify(name ?? "")},"config":${json}}`),
  );
  toast(`${made.name} is created.`);
  made.warnings?.forEach((warning) => toast(warning, "warn"));
  location.hash = path`/connectors/${made.name}`;
}

/**
 * A sink for a source's topics and children.
 * @param {string} source
 * @returns {Promise<Config>}
 */
async function sinkFor(source) {
  /** @type {[Summary, Config]} */
  const [summary, config] = await Promise.all([
    get(path`/connectors/${source}/overview`),
    get(path`/connectors/${source}/config`),
  ]);
  const shared = Object.entries(config).filter(([key]) =>
    /^children(\.[^.]+\.(table|join|parent))?$|^(key|value)\.converter(\.schemas\.enable|\.schema\.registry\.url)?$/.test(
      key,
    ),
  );
  // The target has schemas of its own.
  const local = shared.map(([key, value]) => [
    key,
    key.endsWith(".table") ? value.replace(/^("[^"]*"|[^."]*)\./, "") : value,
  ]);
  // A list that may be cut would leave topics unread, so then the user must give it.
  const topics = summary.topics.length < MOST_LISTED_TOPICS ? summary.topics.join(",") : "";
  return { name: `${source}-sink`, topics, ...Object.fromEntries(local) };
}

/** @param {Visit} visit */
export async function newFromJsonPage({ root, search }) {
  /** @param {string} className */
  const template = (className) => ({ name: "", "connector.class": className, ...TEMPLATES[className] });
  const source = search.get("source");
  const config = handedOver ?? { ...template("SubscriptionSink"), ...(source && (await sinkFor(source))) };
  handedOver = null;
  const { area, element } = configEditor(config);
  /** @param {string} className */
  function startFrom(className) {
    area.value = JSON.stringify(template(className), null, 2);
    area.dispatchEvent(new Event("input"));
  }
  const classes = select(
    Object.keys(TEMPLATES).map((name) => [name, name]),
    config["connector.class"],
    startFrom,
  );
  const hint = "Use connection.name in place of connection.url for a database that the worker names.";
  const content = [h("div", "row", field("Start from", classes, hint)), element];
  fill(
    root,
    newConnectorFrame("Sink, or any config"),
    card(
      null,
      form(content, "Create", () => create(area.value)),
    ),
  );
}
