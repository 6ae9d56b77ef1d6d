// Text from rows reaches the page only through textContent.

const search = new URLSearchParams(location.search).get("search") ?? "everything";
const address = (name, part) => `searches/${encodeURIComponent(`${name}.${part}`)}`;
const number = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

function follow(part, draw) {
  const rows = new Map();
  const events = new EventSource(`${address(search, part)}/events`);
  const status = document.querySelector("#status");
  events.onopen = () => {
    // Each connection starts from the whole answer.
    rows.clear();
    draw([], new Set());
    status.textContent = "live";
  };
  events.onerror = () => {
    status.textContent = events.readyState === EventSource.CLOSED ? "no such search" : "reconnecting";
  };
  events.onmessage = ({ data }) => {
    const { removed, added } = JSON.parse(data);
    for (const row of removed) rows.delete(row.id);
    for (const row of added) rows.set(row.id, row);
    draw([...rows.values()], new Set(added));
  };
}

function fillTable(id, rows, added, columns) {
  const body = document.getElementById(id);
  body.replaceChildren();
  for (const row of rows) {
    const line = body.insertRow();
    line.classList.toggle("new", added.has(row));
    for (const value of columns.map((name) => row[name])) {
      line.insertCell().textContent = typeof value === "number" ? number.format(value) : value;
    }
  }
}

function shape(kind, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", kind);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function drawChart(rows) {
  const highest = Math.ceil((rows.at(-1)?.price || 1) / 50) * 50;
  const x = (price) => 40 + (420 * price) / highest;
  const y = (rating) => 190 - 34 * rating;
  const steps = rows.map((row, i) => `${i ? "H" : "M"}${x(row.price)}${i ? "V" : " "}${y(row.rating)}`);
  document.querySelector("svg").replaceChildren(
    shape("path", { class: "axes", d: "M40 18V190H465" }),
    shape("text", { x: 22, y: 10 }, "rating"),
    ...[0, 1, 2, 3, 4, 5].map((rating) => shape("text", { x: 26, y: y(rating) + 4 }, rating)),
    shape("text", { x: 40, y: 208 }, "0"),
    shape("text", { x: 235, y: 208 }, "price"),
    shape("text", { x: 465, y: 208, "text-anchor": "end" }, number.format(highest)),
    shape("path", { d: steps.join("") }),
    ...rows.map((row) => shape("circle", { cx: x(row.price), cy: y(row.rating), r: 4 })),
  );
}

async function saveSearch(form) {
  const { search: name, city, price } = Object.fromEntries(new FormData(form));
  const where = { ...(city && { city }), ...(price && { price: { high: Number(price) } }) };
  const queries = {
    skyline: { type: "skyline", min: ["price"], max: ["rating"], where },
    ranking: { type: "top_k", k: 8, weights: { rating: 40, price: -1 }, where },
  };
  for (const [part, query] of Object.entries(queries)) {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(address(name, part), { method: "PUT", headers, body: JSON.stringify(query) });
    if (!response.ok) throw new Error((await response.json()).detail);
  }
  location.search = new URLSearchParams({ search: name });
}

document.querySelector("#name").textContent = search;
document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  saveSearch(event.target).catch((error) => (document.querySelector("output").textContent = error.message));
};
follow("skyline", (rows, added) => {
  rows.sort((one, other) => one.price - other.price);
  drawChart(rows);
  fillTable("skyline", rows, added, ["title", "city", "price", "rating"]);
});
follow("ranking", (rows, added) => {
  rows.sort((one, other) => other._score - one._score || one._seq - other._seq);
  fillTable("ranking", rows, added, ["title", "city", "price", "rating", "_score"]);
});
