// Ceilings and real images have a body of their own, which is not sorted.
for (const button of document.querySelectorAll("table.sortable th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const order = { ascending: "descending", descending: "ascending" }[heading.ariaSort] ?? button.dataset.first;
    const sign = order === "ascending" ? 1 : -1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = order;

    const compare = (a, b) => {
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x && y) return sign * (x - y);
      if (x || y) return x ? -1 : 1; // Gaps stay last in both directions.
      return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    };
    const column = heading.cellIndex;
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
  });
}

// A second pinned column starts where the first ends, and whatever has the focus scrolls clear of both.
for (const region of document.querySelectorAll(".scroll")) {
  const pinned = [...region.querySelectorAll("th.pinned")];
  const observer = new ResizeObserver(() => {
    const widths = pinned.map((cell) => cell.getBoundingClientRect().width);
    region.style.setProperty("--first", `${widths[0]}px`);
    region.style.scrollPaddingLeft = `${widths.reduce((a, b) => a + b)}px`;
  });
  for (const cell of pinned) observer.observe(cell);
  region.addEventListener("focusin", ({ target }) => {
    if (target.matches(":focus-visible")) {
      target.closest(":is(th, td):not(.pinned)")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    }
  });
}

for (const button of document.querySelectorAll("button.copy")) {
  button.addEventListener("click", async () => {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected: now press your copy keys"; // Plain http has no clipboard.
    }
  });
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches("details")) target.open = true;
}
addEventListener("hashchange", openTarget);
openTarget();
