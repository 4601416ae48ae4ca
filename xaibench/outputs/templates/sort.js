for (const table of document.querySelectorAll("table.sortable")) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => {
    const sort = () => {
      // The first click puts the best first. Cells without a value stay last.
      const before = header.getAttribute("aria-sort");
      const rising = before ? before === "descending" : header.dataset.direction !== "higher";
      const key = (row) => (column ? Number(row.cells[column].dataset.value) : row.cells[0].textContent);
      const rows = [...table.tBodies[0].rows].sort((first, second) => {
        const [a, b] = [key(first), key(second)];
        return Number.isNaN(a) - Number.isNaN(b) || ((a > b) - (a < b)) * (rising ? 1 : -1);
      });
      table.tBodies[0].append(...rows);
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", rising ? "ascending" : "descending");
    };
    header.tabIndex = 0;
    header.addEventListener("click", sort);
    header.addEventListener("keydown", (event) => event.key === "Enter" && sort());
  });
}
