// Keeps a part of a page current, and shows why when it cannot.

import { messageOf } from "./api.js";
import { fill, h, update } from "./dom.js";
import { notice } from "./widgets.js";

/** @import {Child} from "./dom.js" */

const TYPING_PAUSE_MS = 150;

/**
 * A part that is loaded again and again. After a failure it keeps what it showed, under the reason.
 * @param {AbortSignal} signal
 * @param {number} intervalMs
 * @param {() => Promise<Child>} load
 */
export function polled(signal, intervalMs, load) {
  const [problem, content] = [h("div", "stack"), h("div", "stack", h("p", "muted", "Loading…"))];
  let [timer, latest, hasLoaded] = [0, 0, false];
  async function refresh() {
    const turn = ++latest;
    clearTimeout(timer);
    try {
      if (hasLoaded && document.hidden) return;
      const loaded = await load();
      if (turn !== latest) return;
      hasLoaded = true;
      update(problem);
      // A control that is replaced between the press and the release gets no click. The next poll catches up.
      if (!content.querySelector("a:active, button:active")) update(content, loaded);
    } catch (error) {
      if (!hasLoaded) update(content);
      update(problem, notice("bad", hasLoaded ? "This is out of date" : "This cannot be loaded", messageOf(error)));
    } finally {
      if (turn === latest && !signal.aborted) timer = setTimeout(refresh, intervalMs);
    }
  }
  signal.addEventListener("abort", () => clearTimeout(timer));
  void refresh();
  return { element: h("div", "stack", problem, content), refresh };
}

/**
 * A part that is loaded when asked to. An answer that a later request has overtaken is dropped.
 * @template T
 * @param {() => Promise<T>} load
 * @param {(loaded: T) => Child} show
 * @param {object} [options]
 * @param {string} [options.failure] The heading over an error.
 * @param {boolean} [options.keepsUnchanged] Whether the same answer leaves the part alone, and so any click or selection in it.
 */
export function onDemand(load, show, { failure = "This cannot be loaded", keepsUnchanged = false } = {}) {
  const element = h("div", "stack", h("p", "muted", "Loading…"));
  let [timer, latest, shown] = [0, 0, ""];
  function outdate() {
    clearTimeout(timer);
    element.setAttribute("aria-busy", "true");
    return ++latest;
  }
  async function refresh() {
    const turn = outdate();
    try {
      const loaded = await load();
      if (turn !== latest) return;
      const answer = keepsUnchanged ? JSON.stringify(loaded) : "";
      if (!answer || answer !== shown) fill(element, show(loaded));
      shown = answer;
    } catch (error) {
      if (turn !== latest) return;
      fill(element, notice("bad", failure, messageOf(error)));
      shown = "";
    }
    element.removeAttribute("aria-busy");
  }
  function afterTyping() {
    outdate();
    timer = setTimeout(refresh, TYPING_PAUSE_MS);
  }
  void refresh();
  return { element, refresh, afterTyping };
}
