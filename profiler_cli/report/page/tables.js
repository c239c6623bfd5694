// Sorts, filters and pages the tables of markup.py. Only one page of rows is ever in the document.
"use strict";

class PagedTable {
  constructor(root) {
    this.root = root;
    this.titles = [...root.querySelectorAll("th")];
    this.filter = root.querySelector("input");
    this.sorting = null;
    this.page = 0;
    Object.assign(this, JSON.parse(root.querySelector("script").textContent));
    this.order = this.rows = this.columns[0].texts.map((_, row) => row);

    this.titles.forEach((title, column) => title.addEventListener("click", () => this.sort(column)));
    this.filter?.addEventListener("input", () => this.select());
    for (const button of root.querySelectorAll("[data-turn]")) {
      button.addEventListener("click", () => this.turn(Number(button.dataset.turn)));
    }
    this.showPlace();
  }

  // A column goes through its likelier order, the other one, and then the record's own.
  sort(column) {
    const first = this.columns[column].values ? -1 : 1;
    if (this.sorting?.column !== column) this.sorting = { column, sign: first };
    else this.sorting = this.sorting.sign === first ? { column, sign: -first } : null;

    this.order = this.columns[0].texts.map((_, row) => row);
    this.titles.forEach((title) => title.removeAttribute("aria-sort"));
    if (this.sorting) {
      const { sign } = this.sorting;
      this.order.sort(this.comparison(this.columns[column], sign));
      this.titles[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    }
    this.select();
  }

  // Unknowns come last in either order.
  comparison({ texts, values }, sign) {
    const keys = values ?? texts.map((text) => (this.unknown.includes(text) ? null : text));
    const compare = values ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    return (a, b) => {
      if (keys[a] === null || keys[b] === null) return (keys[a] === null) - (keys[b] === null);
      return sign * compare(keys[a], keys[b]);
    };
  }

  // Keeps the rows that have every word of the filter.
  select() {
    const words = this.filter?.value.toLowerCase().match(/\S+/g);
    this.rows = this.order;
    if (words) {
      this.lines ??= this.columns[0].texts.map((_, row) => this.cells(row).join(" ").toLowerCase());
      this.rows = this.order.filter((row) => words.every((word) => this.lines[row].includes(word)));
    }
    this.page = 0;
    this.showRows();
  }

  turn(pages) {
    if (!this.hasPage(this.page + pages)) return;
    this.page += pages;
    this.showRows();
  }

  hasPage(page) {
    return page >= 0 && page * this.pageRows < this.rows.length;
  }

  cells(row) {
    return this.columns.map(({ texts }) => texts[row]);
  }

  showRows() {
    const body = this.root.querySelector("tbody");
    body.replaceChildren();
    for (const row of this.rows.slice(this.page * this.pageRows, (this.page + 1) * this.pageRows)) {
      const line = body.insertRow();
      this.cells(row).forEach((text, column) => {
        const { className } = this.titles[column];
        Object.assign(line.insertCell(), { textContent: text, className });
      });
    }
    this.showPlace();
  }

  showPlace() {
    if (!this.filter) return;
    const start = this.page * this.pageRows;
    const counts = [start + 1, Math.min(start + this.pageRows, this.rows.length), this.rows.length];
    const [first, last, all] = counts.map((count) => count.toLocaleString("en"));
    this.root.querySelector("[role=status]").textContent = this.rows.length
      ? `${first} to ${last} of ${all}`
      : "No row matches";
    // A button that is truly disabled would drop the keyboard's focus on the last page.
    for (const button of this.root.querySelectorAll("[data-turn]")) {
      button.setAttribute("aria-disabled", !this.hasPage(this.page + Number(button.dataset.turn)));
      button.hidden = this.order.length <= this.pageRows;
    }
  }
}

for (const data of document.querySelectorAll(".table > script")) new PagedTable(data.parentElement);
