// Opens the console in Chromium for a script that tests/services/console/browser.rs runs.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

/** @import {Page} from "playwright-core" */

// Only `require` finds packages outside the checkout.
const { chromium } = createRequire(import.meta.url)("playwright-core");

/** @type {Record<string, string>} What the test has set up. */
export const facts = JSON.parse(process.argv[2]);

/**
 * Also fails if a page throws, breaks its security policy, or asks another origin for anything.
 * @param {(page: Page) => Promise<void>} steps
 */
export async function inConsole(steps) {
  const browser = await chromium.launch({ executablePath: process.env.ROWFERRY_CHROMIUM, args: ["--no-proxy-server"] });
  const page = await browser.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => new URL(request.url()).origin === facts.url || faults.push(request.url()));
  try {
    const response = await page.goto(`${facts.url}/console`);
    assert.match(response.headers()["content-security-policy"], /default-src 'none'/);
    await steps(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}

/**
 * @param {Page | import("playwright-core").Locator} within
 * @param {"button" | "link"} role
 * @param {string} name
 */
export const press = (within, role, name) => within.getByRole(role, { name, exact: true }).first().click();

/**
 * @param {Page} page
 * @param {string} label
 */
export const control = (page, label) => page.getByLabel(label, { exact: true });

/**
 * @param {Page} page
 * @param {string | RegExp} text
 */
export const see = (page, text) => page.getByText(text).first().waitFor();
