// Added to a page under test: uses it as a reader would, and replaces it with what was seen.
"use strict";

window.addEventListener("load", () => {
  /** @type {(selector: string) => Element[]} */
  const all = (selector) => Array.from(document.querySelectorAll(selector));
  /** @type {(element: Element) => boolean} */
  const isDrawn = (element) => {
    const box = element.getBoundingClientRect();
    return box.width >= 1 && box.height >= 1 && box.left >= 0 && box.right <= window.innerWidth;
  };
  const table = all("table").filter((it) => it.querySelectorAll("th")[0].textContent === "cgroup")[0];
  /** @type {(heading: string) => (string | null)[]} */
  const press = (heading) => {
    for (const button of table.querySelectorAll("button")) {
      if (button.textContent === heading) button.click();
    }
    return Array.from(table.querySelectorAll("td:first-child"), (it) => it.textContent);
  };
  const seen = {
    orders: [press(""), press("cycles/s"), press("cycles/s"), press("mean"), press("cgroup")],
    fetched: performance.getEntriesByType("resource").length,
    foreign: all("img, a, link, iframe, [src], [href]").length,
    overflows: document.documentElement.scrollWidth > window.innerWidth,
    bars: all(".bar").filter(isDrawn).length,
    bins: all(".histogram rect").filter(isDrawn).length,
    intervals: all(".heat-map .sampled").filter(isDrawn).length,
    uses: all(".line g").filter(isDrawn).map((it) => it.textContent),
  };
  // Escaped, so that the dump of the page does not turn them into entities.
  const text = JSON.stringify(seen).replace(/[<>&]/g, (it) => `\\u00${it.charCodeAt(0).toString(16)}`);
  document.body.textContent = `SEEN${text}SEEN`;
});
