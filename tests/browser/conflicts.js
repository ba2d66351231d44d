// Things change while an administrator has a page or a question open.

import assert from "node:assert/strict";
import { api, confirm, control, facts, inConsole, press, see, until } from "./browser.js";

/** @import {Page} from "playwright-core" */

const connector = `/connectors/${facts.sink}`;

/** @param {string} threads */
const changeConfig = (threads) => api("PATCH", `${connector}/config`, { threads });

/**
 * @param {string} route
 * @param {(answer: any) => boolean} isWanted
 */
const untilAnswer = (route, isWanted) => until(() => api("GET", connector + route), isWanted);

/** @param {Page} page */
async function discardWhileMoreCome(page) {
  await page.goto(`${facts.url}/console#/dead-letters/${facts.sink}`);
  await press(page, "button", "Discard");
  await changeConfig("1");
  await untilAnswer("/dead-letters/causes", ({ causes }) => causes[0].count === 22);
  await press(page.getByRole("dialog", { name: "Discard 2 waiting letters?" }), "button", "Discard");
  await see(page, "2 discarded");
}

/** @param {Page} page */
async function editOffsetsAfterMoreHaveFlowed(page) {
  await press(page, "link", "Offsets");
  await see(page, "kafka_offset");
  await changeConfig("2");
  await untilAnswer("/status", ({ tasks }) => tasks[0].counts?.applied === 20);
  await page.getByRole("button", { name: "Stop", exact: true }).dblclick({ delay: 300 });
  await untilAnswer("/status", ({ connector: { state }, tasks }) => state === "STOPPED" && tasks.length === 0);
  await press(page, "button", "Edit");
  const area = page.getByRole("dialog").getByLabel("Offsets");
  const offsets = JSON.parse(await area.inputValue());
  assert.equal(offsets.length, 3);
  offsets[0].offset.kafka_offset = String(offsets[0].offset.kafka_offset);
  await area.fill(JSON.stringify(offsets));
  const patch = page.waitForRequest((request) => request.method() === "PATCH");
  await press(page.getByRole("dialog"), "button", "Save");
  assert.deepEqual((await patch).postDataJSON(), { offsets: [offsets[0]] });
  await page.getByRole("dialog").waitFor({ state: "hidden" });
}

/** @param {Page} page */
async function saveOverAnothersChange(page) {
  await press(page, "link", "Config");
  await control(page, "Config").waitFor();
  const config = JSON.parse(await control(page, "Config").inputValue());
  await control(page, "Config").fill(JSON.stringify({ ...config, threads: "7" }));
  await changeConfig("3");
  await page.reload();
  await see(page, "These edits are not saved");
  assert.equal(JSON.parse(await control(page, "Config").inputValue()).threads, "7");
  await press(page, "button", "Save");
  await see(page, "has been changed since its config was read");
  await press(page, "button", "Read it again");
  await confirm(page, "Discard");
  await page.getByRole("dialog").waitFor({ state: "hidden" });
  assert.equal(JSON.parse(await control(page, "Config").inputValue()).threads, "3");
}

/** @param {Page} page */
async function pressWhileTheStateChanges(page) {
  const isOverview = (/** @type {{url(): string}} */ exchange) => exchange.url().endsWith("/overview");
  await page.getByRole("button", { name: "Resume", exact: true }).first().hover();
  await page.mouse.down();
  await api("PUT", `${connector}/pause`);
  await page.waitForResponse(async (answer) => isOverview(answer) && (await answer.json()).condition === "paused");
  // The page asks again only once it has dealt with that answer.
  await page.waitForRequest(isOverview);
  await page.mouse.up();
  await untilAnswer("/status", ({ connector: { state } }) => state === "RUNNING");
}

await inConsole(async (page) => {
  await discardWhileMoreCome(page);
  await editOffsetsAfterMoreHaveFlowed(page);
  await saveOverAnothersChange(page);
  await pressWhileTheStateChanges(page);
});
