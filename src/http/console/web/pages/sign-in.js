// Asks for the credentials that the API wants.

import { ApiError, base64, get, session } from "../lib/api.js";
import { field, form, input } from "../lib/controls.js";
import { fill, h } from "../lib/dom.js";
import { card, heading } from "../lib/widgets.js";

/**
 * @param {HTMLElement} root
 * @param {() => unknown} admitted
 */
export function signInPage(root, admitted) {
  const user = input("", undefined, { autocomplete: "username" });
  const secret = input("", undefined, { type: "password", autocomplete: "current-password", required: true });
  async function signIn() {
    const pair = base64(new TextEncoder().encode(`${user.value}:${secret.value}`));
    session.use(user.value ? `Basic ${pair}` : `Bearer ${secret.value.trim()}`);
    try {
      await get("/whoami");
    } catch (error) {
      session.use(null);
      if (error instanceof ApiError && error.status !== 401) throw error;
      throw new Error("This worker does not know these credentials.", { cause: error });
    }
    await admitted();
  }
  const fields = [field("User", user, "Leave it empty to use a token."), field("Password or token", secret)];
  fill(
    root,
    h(
      "div",
      "",
      h("div", "narrow", card(heading("Sign in", "With the API's credentials"), form(fields, "Sign in", signIn))),
    ),
  );
  user.focus();
}
