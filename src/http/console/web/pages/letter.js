// One dead letter: inspect it, correct it, and replay or discard it.

import { call, exchange, messageOf, path, session } from "../lib/api.js";
import { ask, button, checkbox, field, labelled, toast } from "../lib/controls.js";
import { fill, h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { indented, member } from "../lib/json-text.js";
import { badge, card, codeBlock, facts, heading, link, notice } from "../lib/widgets.js";
import { OPEN_STATES, outcome } from "./letters.js";

/** @import {Letter, Tally, Visit} from "../lib/types.js" */

/**
 * The key or the value, as text all the way, so that no number is rounded.
 * @param {string} reply
 * @param {"key" | "value"} side
 * @param {boolean} isEditable
 */
function sideEditor(reply, side, isEditable) {
  const original = indented(member(reply, side));
  const rows = Math.min(original.split("\n").length + 1, 24);
  const area = h("textarea", { rows, spellcheck: "false", readonly: !isEditable }, original);
  /** The request's member, if the text was changed. */
  function correction() {
    if (area.value === original) return "";
    try {
      JSON.parse(area.value);
    } catch (error) {
      throw new Error(`The ${side} is not JSON: ${messageOf(error)}`, { cause: error });
    }
    return `,"corrected_${side}":${area.value}`;
  }
  return { area, correction };
}

/** @param {Visit} visit */
export async function letterPage(visit) {
  const [name, id] = visit.names;
  const address = path`/connectors/${name}/dead-letters`;
  const reply = await exchange("GET", address + path`/${id}`);
  /** @type {{letter: Letter, timestamp_ms: number | null, decode_error: string | null, key_base64: string | null, value_base64: string | null}} */
  const { letter, ...record } = JSON.parse(reply);
  const isOpen = OPEN_STATES.includes(letter.state);
  const isEditable = isOpen && session.mayChange;
  const [key, value] = [sideEditor(reply, "key", isEditable), sideEditor(reply, "value", isEditable)];
  const [force, result] = [checkbox("Force, if its order is not known", false), h("div", "stack")];

  /** @param {boolean} isTrial */
  async function replay(isTrial) {
    fill(result);
    try {
      const body = `{"ids":[${letter.id}],"dry_run":${isTrial},"force":${force.checked}${key.correction()}${value.correction()}}`;
      /** @type {Tally} */
      const { counts, failures } = JSON.parse(await exchange("POST", `${address}/replay`, body));
      const own = failures.find((failure) => failure.id === letter.id);
      if (own) return fill(result, notice("bad", isTrial ? "It would fail again" : "It failed again", own.error));
      if (isTrial)
        return fill(
          result,
          notice("good", "The dry run passed, and changed nothing", `A replay would leave ${outcome(counts)}.`),
        );
      toast(`${outcome(counts)}.`);
      await letterPage(visit);
    } catch (error) {
      fill(result, notice("bad", "It was not replayed", messageOf(error)));
    }
  }

  function discard() {
    ask(
      `Discard dead letter ${letter.id}?`,
      h("p", "", "Its change is never applied. Records that are parked behind it go on."),
      "Discard",
      async () => {
        await call("POST", `${address}/discard`, { ids: [letter.id] });
        await letterPage(visit);
      },
    );
  }

  const details = facts([
    ["Table", h("code", "", letter.table)],
    ["Key", h("code", "", letter.key ?? "–")],
    ["Failed", moment(letter.failed_at)],
    ["Topic", h("code", "", letter.topic)],
    ["Partition", letter.partition],
    ["Offset", letter.offset],
    ["Written", moment(record.timestamp_ms)],
  ]);
  const bytes = `key: ${record.key_base64}\nvalue: ${record.value_base64}`;
  fill(
    visit.root,
    heading(`Dead letter ${letter.id}`, [badge(letter.state), link(path`/dead-letters/${name}`, `All of ${name}`)]),
    notice(isOpen ? "bad" : "plain", "Why it was kept", letter.error),
    h(
      "div",
      "halves",
      card(
        "Record",
        record.decode_error &&
          notice("warn", "It cannot be decoded", record.decode_error, isEditable && "Write its whole value below."),
        field("Key", key.area),
        field("Value", value.area, isEditable ? "Edit the key or the value to replay it corrected." : ""),
        result,
        isEditable &&
          h(
            "div",
            "row spread",
            labelled(force),
            h(
              "div",
              "row",
              button("Discard", discard, { class: "danger" }),
              button("Dry run", () => replay(true)),
              button("Replay", () => replay(false), { class: "primary" }),
            ),
          ),
      ),
      card(
        "Origin",
        details,
        h("details", "", h("summary", "", "Headers"), codeBlock(indented(member(reply, "headers")), "Headers")),
        h("details", "", h("summary", "", "Bytes, in base64"), codeBlock(bytes, "Bytes")),
      ),
    ),
  );
}
