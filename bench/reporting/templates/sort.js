for (const button of document.querySelectorAll("table.sortable th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";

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
