const THEME_KEY = "parity-report-theme";
const sections = [...document.querySelectorAll("main > section")];
const runTitle = document.title;
let shownCase = null;
let leftTable = null;

/** The whole state of the page is in the address, so every view has a link of its own. */
async function route() {
  const address = location.hash;
  const state = new URLSearchParams(address.slice(1));
  const wanted = state.has("case") ? "case" : state.get("view");
  const section = sections.find(({ id }) => id === wanted) ?? sections[0];
  const fromTable = !sections[0].hidden;
  if (fromTable) leftTable = { address: tableState, scroll: scrollY, focus: document.activeElement };

  if (section.id === "case") {
    const view = await caseView(state);
    if (address !== location.hash) return;
    section.replaceChildren(view);
  } else if (section.id === "results") {
    showTable(state);
  } else if (section.id === "coverage") {
    showCoverage(state);
  }
  for (const other of sections) other.hidden = other !== section;
  for (const tab of document.querySelectorAll("[data-view]")) {
    tab.toggleAttribute("aria-current", false);
    if (tab.dataset.view === (section.id === "case" ? "results" : section.id)) tab.ariaCurrent = "page";
  }
  const heading = section.querySelector("h1");
  document.title = section.id === "results" ? runTitle : `${heading.textContent} · Parity report`;

  if (section.id === "case" && shownCase === state.get("case")) {
    section.querySelector(".adapters [aria-current]")?.focus({ preventScroll: true });
  } else if (section.id === "results" && !fromTable && leftTable?.address === tableState) {
    scrollTo(0, leftTable.scroll);
    leftTable.focus.focus({ preventScroll: true });
  } else if (section.id === "results" && tableState !== "#") {
    document.getElementById("table-heading").focus({ preventScroll: true });
    document.getElementById("table-heading").scrollIntoView();
  } else if (section.id === "coverage" && opFilters && state.size > 1) {
    heading.focus({ preventScroll: true });
    opFilters.scrollIntoView();
  } else {
    scrollTo(0, 0);
    heading.focus({ preventScroll: true });
  }
  shownCase = state.get("case");
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, style.colorScheme));
}

/** A sandboxed frame, as on some CI sites, refuses storage. The theme then lasts until the next load. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function focusSearch(event) {
  const box = document.querySelector("section:not([hidden]) [type=search]");
  if (event.key !== "/" || !box || event.target.matches("input")) return;
  event.preventDefault();
  box.focus();
}

document.documentElement.style.colorScheme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
addEventListener("hashchange", route);
addEventListener("keydown", focusSearch);
document.getElementById("theme").addEventListener("click", switchTheme);
route();
