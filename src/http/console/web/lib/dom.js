// Builds elements. Strings become text nodes, and nothing in the console parses markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | Leaf[][]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/** @param {Child[]} children */
function nodes(children) {
  return children
    .flat(2)
    .filter((child) => child !== false && child !== null && child !== undefined && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes Functions listen to the event of their name.
 * @param {Child[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value !== null && value !== undefined)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes | string} [attributes] A string is the class.
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const named = typeof attributes === "string" ? { class: attributes || null } : attributes;
  return furnish(document.createElement(tag), named, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces the children, and leaves the keyboard where it was.
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  const controls = () => [...parent.querySelectorAll("a, button, input, select, textarea, summary")];
  const focused = document.activeElement ? controls().indexOf(document.activeElement) : -1;
  parent.replaceChildren(...nodes(children));
  const successor = controls()[focused];
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * For parts that are polled: what has not changed stays, and with it any text that the user has selected.
 * @param {Element} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  const [fresh, shown] = [nodes(children), parent.childNodes];
  if (fresh.length !== shown.length || fresh.some((node, index) => !node.isEqualNode(shown[index])))
    fill(parent, fresh);
}
