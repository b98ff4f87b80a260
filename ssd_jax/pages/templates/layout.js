// Lays out what depends on the reader's window and fonts: wide tables, scrolling and tags.
// Each function reads all sizes before it changes any, so that the browser lays out only once.
const visible = (selector, root = document) =>
  [...root.querySelectorAll(selector)].filter((each) => each.offsetWidth);

function stackWideTables() {
  const tables = visible("table:not(.matrix *)");
  for (const table of tables) table.classList.remove("stacked");
  const room = (box, style = getComputedStyle(box)) =>
    box.clientWidth - parseFloat(style.paddingLeft) - parseFloat(style.paddingRight);
  const wide = tables.filter((table) => table.offsetWidth > room(table.parentElement) + 1);
  const byColumn = (row) => [...row.cells].flatMap((cell) => Array(cell.colSpan).fill(cell));
  const names = wide.map(({ tHead }) => (tHead ? byColumn(tHead.lastElementChild) : []).map((cell) => cell.innerText));
  wide.forEach((table, index) => {
    for (const row of table.rows) {
      byColumn(row).forEach((cell, column) => (cell.dataset.column = names[index][column] ?? ""));
    }
    table.classList.add("stacked");
  });
}

function letKeysScroll() {
  const boxes = visible(".scroll, .matrix");
  const scrolls = boxes.map((box) => box.scrollWidth > box.clientWidth + 1 || box.scrollHeight > box.clientHeight + 1);
  boxes.forEach((box, index) => {
    const heading = box.closest("section, main").querySelector("h1, h2")?.textContent;
    for (const [name, value] of [["tabindex", 0], ["role", "group"], ["aria-label", `Table: ${heading}`]]) {
      if (scrolls[index]) box.setAttribute(name, value);
      else box.removeAttribute(name);
    }
  });
}

// Returns the share of rectangle a that rectangle b hides.
const hidden = (a, b) =>
  [0, 1].reduce((share, i) => (share * Math.max(0, Math.min(a[i + 2], b[i + 2]) - Math.max(a[i], b[i]))) / (a[i + 2] - a[i] || 1), 1);

// Returns each tag of a panel, with a place where it overlaps no earlier tag, if there is one.
function findRoom(panel) {
  const size = [panel.clientWidth, panel.clientHeight];
  const tags = visible(".tag", panel);
  const boxes = tags.map((tag) => tag.dataset.box.split(" ").map((share, i) => share * size[i % 2]));
  const cost = (place) => boxes.reduce((sum, box) => sum + Math.max(0, hidden(box, place) - 0.1), 0);
  const taken = [];
  return tags.map((tag, index) => {
    const [left, top, right, bottom] = boxes[index];
    const { offsetWidth: width, offsetHeight: height } = tag;
    const [place] = [top - height, top, bottom - height, bottom]
      .flatMap((y) => [[left, y], [right - width, y]])
      .concat([[right, top], [left - width, top]])
      .map(([x, y]) => [Math.max(0, Math.min(x, size[0] - width)), Math.max(0, Math.min(y, size[1] - height))])
      .map(([x, y]) => [x, y, x + width, y + height])
      .filter((each) => taken.every((other) => hidden(other, each) < 1e-6))
      .sort((a, b) => cost(a) - cost(b));
    if (place) taken.push(place);
    return [tag, place];
  });
}

function layOut() {
  stackWideTables();
  letKeysScroll();
  for (const [tag, place] of visible(".panel").flatMap(findRoom)) {
    tag.classList.toggle("crowded", !place);
    if (place) Object.assign(tag.style, { left: `${place[0]}px`, top: `${place[1]}px` });
  }
}

addEventListener("resize", layOut);
addEventListener("toggle", layOut, true);
