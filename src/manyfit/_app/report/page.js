"use strict";
// Sorts and filters all tasks, and keeps only the first of them in the document.
const { rows, digits, signed, step } = JSON.parse(document.getElementById("tasks").textContent);
const [find, shown, more] = ["find", "shown", "more"].map((id) => document.getElementById(id));
const heads = [...document.querySelectorAll("#all th")];
const names = new Intl.Collator("en", { numeric: true });
const formats = digits.map((n, column) => new Intl.NumberFormat("en", {
  ...(n === null ? { maximumSignificantDigits: 4 } : { minimumFractionDigits: n, maximumFractionDigits: n }),
  signDisplay: signed[column] ? "exceptZero" : "auto",
}));
let limit = step;

function cell(value, column) {
  const element = document.createElement("td");
  element.textContent = column === 0 ? value : value === null ? "" : formats[column].format(value);
  if (signed[column] && value) element.className = value > 0 ? "gain" : "loss";
  return element;
}

function draw() {
  const wanted = find.value.trim().toLowerCase();
  const found = rows.filter((row) => row[0].toLowerCase().includes(wanted));
  const lines = document.createDocumentFragment();
  for (const row of found.slice(0, limit)) {
    lines.appendChild(document.createElement("tr")).append(...row.map(cell));
  }
  const [some, all] = [lines.childElementCount, found.length].map((n) => n.toLocaleString("en"));
  shown.textContent = found.length ? `Showing ${some} of ${all}.` : "None has that name.";
  more.hidden = found.length <= limit;
  document.querySelector("#all tbody").replaceChildren(lines);
}

function restart() {
  limit = step;
  draw();
  document.querySelector("#all .scroll").scrollTop = 0;
}

function sort(column) {
  const sign = heads[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const head of heads) head.removeAttribute("aria-sort");
  heads[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  rows.sort(({ [column]: a }, { [column]: b }) => {
    if (a === null || b === null) return (a === null) - (b === null); // blanks last, either way
    return sign * (column === 0 ? names.compare(a, b) : a - b);
  });
  restart();
}

heads.forEach((head, column) => head.addEventListener("click", () => sort(column)));
find.addEventListener("input", restart);
more.addEventListener("click", () => { limit += 5 * step; draw(); });
find.hidden = false;
draw();
