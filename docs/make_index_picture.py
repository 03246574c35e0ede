"""Draws an index's front page as Chromium lays it out: ``make_index_picture.py DIR/simple GPU``."""

import shutil
import sys
from html import escape
from pathlib import Path

from playwright.sync_api import sync_playwright

ADDRESS = "https://wheels.example.org/"
WIDTH = 860
LAYOUT = """() => {
  const boxes = [], texts = [], rect = (r) => [r.x, r.y, r.width, r.height].map(Math.round);
  const put = (text, r, owner, inset = 0) => {
    const style = getComputedStyle(owner);
    texts.push([text, r.x + inset, r.y + r.height / 2, style.fontSize, style.fontWeight, style.fontFamily]);
  };
  for (const each of document.querySelectorAll("select, button, pre")) {
    boxes.push(rect(each.getBoundingClientRect()));
    const chosen = each.selectedOptions?.[0].text.slice(0, 76);
    if (chosen) put(chosen, each.getBoundingClientRect(), each, 12);
  }
  for (const each of document.querySelectorAll("h1, label, #notes, pre, button, th, td")) {
    const node = each.firstChild, range = new Range(), lines = new Map();
    for (let at = 0; at < (node?.length ?? 0); at++) {
      range.setStart(node, at), range.setEnd(node, at + 1);
      const r = range.getBoundingClientRect(), line = lines.get(r.y) ?? [r, ""];
      lines.set(r.y, [line[0], line[1] + node.data[at]]);
    }
    for (const [r, text] of lines.values()) put(text.trim(), r, each);
  }
  return [boxes, texts, document.querySelector("table").getBoundingClientRect().bottom + 24];
}"""


def main(simple: Path, gpu: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": WIDTH, "height": 900})
        page.route("**", lambda route: route.fulfill(path=simple / "index.html"))
        page.goto(ADDRESS)
        page.select_option("#gpu", gpu)
        boxes, texts, height = page.evaluate(LAYOUT)
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height:.0f}">']
    lines.append('<rect width="100%" height="100%" fill="white"/>')
    lines += [f'<rect x="{x}" y="{y}" width="{w}" height="{h}" rx="5" fill="#eee"/>' for x, y, w, h in boxes]
    for text, x, y, size, weight, family in texts:
        font = f"font: {weight} {size} {'monospace' if 'mono' in family else 'sans-serif'}"
        place = f'x="{x:.0f}" y="{y:.0f}" dominant-baseline="central"'
        lines.append(f'<text {place} style="{font}">{escape(text)}</text>')
    Path(__file__).with_name("index.svg").write_text("\n".join([*lines, "</svg>\n"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
