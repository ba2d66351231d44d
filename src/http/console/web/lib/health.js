// What the pages say of how a connector fares.

import { path } from "./api.js";
import { capitalized, counted, duration, sum } from "./format.js";
import { link, notice, toneOf } from "./widgets.js";

/** @import {Summary} from "./types.js" */

/** A topic may keep its records only briefly, so it takes an old record as well. */
const [EXPIRY_WARNING_MS, OLD_MS] = [6 * 3_600_000, 60_000];

/** @param {string} text */
const sentence = (text) => capitalized(text).replace(/[^.?!]$/, "$&.");

/** @param {Summary} connector */
export const openLetters = (connector) => connector.dead_letters && sum(Object.values(connector.dead_letters));

/** @param {Summary} connector */
export const isInTrouble = (connector) => toneOf(connector.condition) === "bad";

/**
 * Why it needs attention, and what to do.
 * @param {Summary} connector
 */
export function concerns(connector) {
  const { name, condition, reason, remedy, expires_in_ms: expiry, failed_rows: failed } = connector;
  /** @param {string} what */
  const title = (what) => link(path`/connectors/${name}`, `${name} ${what}`);
  const unmeasured = connector.database_error ?? connector.measuring_error;
  const found = [
    reason &&
      notice(
        toneOf(condition),
        title(condition === "failed" ? "has failed" : `is ${condition}`),
        sentence(reason),
        remedy,
      ),
    !reason && unmeasured && notice("warn", title("cannot be measured"), sentence(unmeasured)),
    expiry !== null &&
      expiry < EXPIRY_WARNING_MS &&
      (connector.lag_ms ?? 0) > Math.min(OLD_MS, expiry) &&
      notice(
        "bad",
        title("may lose records"),
        `Kafka may delete unread records ${expiry ? `in ${duration(expiry)}` : "at any moment"}.`,
        "Let the sink catch up, or raise the topic's retention.ms.",
      ),
    failed > 0 &&
      notice(
        "warn",
        title(`has ${counted(failed, "failed row")}`),
        "The publishing table's adb_error_text says why. Fix that, and retry them on the connector's page.",
      ),
  ];
  return found.filter((one) => one instanceof Node);
}
