// Text from rows reaches the page only through textContent.

const search = new URLSearchParams(location.search).get("search") ?? "everything";
const address = (name, part) => `searches/${encodeURIComponent(`${name}.${part}`)}`;
const number = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const EARTH_RADIUS = 6371.0088; // km
let home; // the search's own point

// The engine ranks by distance but does not report it, so the page works it out for display.
function kilometres({ lat, lon }) {
  if (!home || lat === null || lon === null) return null;
  const haversine = (degrees) => Math.sin((degrees * Math.PI) / 360) ** 2;
  const across = (1 - 2 * haversine(lat)) * (1 - 2 * haversine(home.latitude)) * haversine(lon - home.longitude);
  return 2 * EARTH_RADIUS * Math.asin(Math.sqrt(Math.min(haversine(lat - home.latitude) + across, 1)));
}

async function showPlan() {
  const { query, plan } = await (await fetch(`${address(search, "ranking")}/plan`)).json();
  document.querySelector("#plan").textContent = plan ?? "";
  home = Array.isArray(query?.weights) && query.weights.find(([term]) => term.geo_distance)?.[0].geo_distance;
}

function follow(part, draw) {
  const rows = new Map();
  const events = new EventSource(`${address(search, part)}/events`);
  const status = document.querySelector("#status");
  events.onopen = () => {
    // Each connection starts from the whole answer.
    rows.clear();
    draw([], new Set(), []);
    status.textContent = "live";
  };
  events.onerror = () => {
    status.textContent = events.readyState === EventSource.CLOSED ? "no such search" : "reconnecting";
  };
  events.onmessage = ({ data }) => {
    const { removed, added, left } = JSON.parse(data);
    for (const row of removed) rows.delete(row.id);
    for (const row of added) rows.set(row.id, Object.assign(row, { km: kilometres(row), tags: row.tags.join(", ") }));
    const gone = removed.filter((row) => Object.hasOwn(left, row.id)).map((row) => `${row.title}: ${left[row.id]}`);
    draw([...rows.values()], new Set(added), gone);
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
  const farthest = Math.ceil(rows.at(-1)?.km || 1);
  const highest = Math.ceil((rows[0]?.price || 1) / 50) * 50;
  const x = (km) => 40 + (420 * km) / farthest;
  const y = (price) => 190 - (165 * price) / highest;
  const steps = rows.map((row, i) => `${i ? "H" : "M"}${x(row.km)}${i ? "V" : " "}${y(row.price)}`);
  const label = (x, y, text, anchor = "end") => shape("text", { x, y, "text-anchor": anchor }, text);
  document.querySelector("svg").replaceChildren(
    shape("path", { class: "axes", d: "M40 18V190H465" }),
    label(40, 10, "price", "middle"),
    ...[0, highest / 2, highest].map((price) => label(34, y(price) + 4, number.format(price))),
    ...[0, farthest / 2, farthest].map((km) => label(x(km), 208, `${number.format(km)} km`, "middle")),
    shape("path", { d: steps.join("") }),
    ...rows.map((row) => shape("circle", { cx: x(row.km), cy: y(row.price), r: 4 })),
  );
}

async function saveSearch(form) {
  const { search: name, lat, lon, km, tags, price } = Object.fromEntries(new FormData(form));
  const distance = { geo_distance: { latitude: Number(lat), longitude: Number(lon), lat: "lat", lon: "lon" } };
  const all = tags.split(",").map((tag) => tag.trim()).filter(Boolean);
  const where = [
    km && [distance, { high: Number(km) }],
    all.length && ["tags", { all }],
    price && ["price", { high: Number(price) }],
  ].filter(Boolean);
  const queries = {
    skyline: { type: "skyline", min: ["price", distance], where },
    ranking: { type: "top_k", k: 8, weights: [["rating", 40], ["price", -1], [distance, -10]], where },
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
await showPlan();
follow("skyline", (rows, added) => {
  rows.sort((one, other) => one.km - other.km);
  drawChart(rows);
  fillTable("skyline", rows, added, ["title", "tags", "price", "km"]);
});
follow("ranking", (rows, added, gone) => {
  rows.sort((one, other) => other._score - one._score || one._seq - other._seq);
  fillTable("ranking", rows, added, ["title", "tags", "price", "km", "rating", "_score"]);
  const list = document.querySelector("#left");
  const items = gone.map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  list.replaceChildren(...[...items, ...list.children].slice(0, 5));
});
