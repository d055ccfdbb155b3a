// The coordinator renders every view, and escapes all text. This fetches them with the token, and
// keeps what the reader has chosen in the address, so that a link shows others the same.
"use strict";

const main = document.querySelector("main");
const status = document.querySelector("#status");
const sent = new WeakMap(); // Each top element's HTML, as the coordinator sent it.
let charted = "";
let timer = 0;
let turn = 0;

function choices() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("token")) {
    localStorage.token = given.get("token").replace(/[^0-9a-f]/g, "");
    given.delete("token");
    history.replaceState(null, "", `#${given}`);
  }
  return given;
}

// Each value is a text or a list of them. An empty one is left out of the address.
function choose(changes) {
  const given = choices();
  for (const [name, value] of Object.entries(changes)) {
    given.delete(name);
    for (const each of [value].flat()) if (each !== "") given.append(name, each);
  }
  history.replaceState(null, "", `#${given}`.replaceAll("%2C", ","));
  return refresh(true);
}

function viewOf(given) {
  if (/^\d+$/.test(given.get("job"))) return `view/${given.get("job")}`;
  if (given.has("compare")) return "view/compare";
  return given.has("node") ? "view/nodes" : "view";
}

function picked() {
  return (choices().get("pick") ?? "").split(",").filter((id) => /^\d+$/.test(id));
}

function showChoices() {
  const given = choices();
  for (const control of main.querySelectorAll(".controls [name]")) {
    if (control.type === "checkbox") control.checked = given.has(control.name);
    else if (control !== document.activeElement)
      control.value = given.get(control.name) ?? control.defaultValue ?? "";
  }
  for (const box of main.querySelectorAll(".pick")) box.checked = picked().includes(box.value);
  const link = main.querySelector("#compare");
  if (!link) return;
  const ready = picked().length > 1;
  link.textContent = ready ? `Compare ${picked().length} jobs` : "Tick jobs to compare them";
  if (ready) link.href = `#compare=${picked()}`;
  else link.removeAttribute("href");
}

function prepare(block) {
  for (const time of block.querySelectorAll("time")) {
    const date = new Date(Number(time.dataset.at));
    time.textContent = date.toLocaleTimeString([], { hourCycle: "h23" });
    time.title = date.toLocaleString();
  }
  for (const swatch of block.querySelectorAll("[data-colour]"))
    swatch.style.background = colourOf(swatch.dataset.colour);
}

// What hasn't changed stays as it is, with its focus, its scrolling and its charts.
function show(html) {
  const page = Object.assign(document.createElement("template"), { innerHTML: html });
  const old = [...main.children];
  const places = new Map(old.map((each) => [each.id, {
    top: each.scrollTop,
    left: each.scrollLeft,
    atEnd: each.scrollTop + each.clientHeight >= each.scrollHeight - 4,
  }]));
  const blocks = [...page.content.children].map((fresh) => {
    const same = old.findIndex((each) => sent.get(each) === fresh.outerHTML);
    if (same >= 0) return old.splice(same, 1)[0];
    sent.set(fresh, fresh.outerHTML);
    prepare(fresh);
    return fresh;
  });
  for (const gone of old) {
    if (gone.id === "charts") clearCharts(gone);
    gone.remove();
  }
  blocks.forEach((block, index) => {
    if (main.children[index] === block) return;
    main.insertBefore(block, main.children[index] ?? null);
    const place = block.id ? places.get(block.id) : undefined;
    // A log stays at its end, unless the reader has scrolled back.
    const follows = block.matches(".lines") && (place?.atEnd ?? true);
    block.scrollTo(place?.left ?? 0, follows ? block.scrollHeight : (place?.top ?? 0));
  });
  document.title = `${main.querySelector("h1")?.textContent ?? "Muster"} – Muster`;
  showChoices();
}

function showRefusal(text) {
  show("");
  main.append(Object.assign(document.createElement("p"), { className: "card", textContent: text }));
}

function ask(path) {
  return fetch(`${path}?${choices()}`, {
    headers: { Authorization: `Bearer ${localStorage.token ?? ""}` },
    signal: AbortSignal.timeout(30000),
  });
}

async function refreshCharts(mine) {
  const series = main.querySelector("#series");
  const section = main.querySelector("#charts");
  const wanted = `${series?.dataset.version} ${choices()}`;
  // Drawing would end a drag that is under way.
  if (!series || (wanted === charted && section.children.length > 0) || section.matches(":active")) return;
  const [response] = await Promise.all([ask(series.value), loadPlotly()]);
  if (!response.ok) return;
  const data = await response.json();
  if (mine !== turn) return;
  charted = wanted;
  await drawCharts(section, data, choices(), choose);
}

async function refresh(asked) {
  clearTimeout(timer);
  const mine = ++turn;
  try {
    const response = await ask(viewOf(choices()));
    const text = await response.text();
    if (mine !== turn) return;
    if (!response.ok) showRefusal(text);
    // Replacing a block would undo a selection in it, or a click that has begun.
    else if (asked || (getSelection().isCollapsed && !main.matches(":active"))) show(text);
    status.textContent = response.ok ? "live" : "";
    status.className = "";
    await refreshCharts(mine);
  } catch (error) {
    if (mine !== turn) return;
    console.error(error);
    status.textContent = "the coordinator doesn't answer; this view is old";
    status.className = "away";
  }
  if (mine === turn) timer = setTimeout(() => refresh(false), document.hidden ? 30000 : 2000);
}

main.addEventListener("input", ({ target }) => {
  if (target.matches(".pick")) {
    const others = picked().filter((id) => id !== target.value);
    choose({ pick: (target.checked ? [...others, target.value] : others).join() });
  } else if (target.id === "add-chart") {
    choose({ chart: [...chartTitles(), target.value] });
  } else if (target.name) {
    const value = target.type !== "checkbox" ? target.value : target.checked ? "1" : "";
    // A range of steps means nothing in minutes.
    choose({ [target.name]: value, ...(target.name === "x" ? { from: "", to: "" } : {}) });
  }
});
main.addEventListener("click", ({ target }) => {
  if (target.dataset.name) choose({ [target.dataset.name]: target.value });
});
main.addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", () => refresh(true).then(() => scrollTo(0, 0)));
document.addEventListener("visibilitychange", () => refresh(false));
refresh(true);
