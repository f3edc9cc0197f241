const opFilters = document.getElementById("op-filters");

function filterOps() {
  const { q, show, on } = formState(opFilters);
  const table = document.getElementById("ops");
  const columns = shownColumns(on);
  for (const row of table.rows) {
    [...row.cells].slice(1).forEach((cell, index) => (cell.hidden = !columns.includes(index)));
  }
  const rows = [...table.tBodies[0].rows];
  for (const row of rows) {
    const isNamed = wordsOf(q).every((word) => row.cells[0].textContent.toLowerCase().includes(word));
    row.hidden = !isNamed || (show !== "" && !columns.some((index) => row.cells[index + 1].dataset.outcome === show));
  }
  const count = rows.filter((row) => !row.hidden).length;
  document.getElementById("ops-shown").textContent = `${count} of ${rows.length} ops match.`;
}

function showCoverage(state) {
  if (!opFilters) return;
  fillForm(opFilters, state);
  filterOps();
}

opFilters?.addEventListener("submit", (event) => event.preventDefault());
opFilters?.addEventListener("input", () => {
  filterOps();
  history.replaceState(null, "", linkTo({ view: "coverage", ...formState(opFilters) }));
});
