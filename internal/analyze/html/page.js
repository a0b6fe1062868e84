"use strict";
// A long table has its first page as markup and all its rows as data, so that
// the browser lays out one page however many rows there are.
for (const box of document.querySelectorAll("[data-page-size]")) {
  const size = Number(box.dataset.pageSize);
  const rows = JSON.parse(box.querySelector("script").textContent);
  const body = box.querySelector("tbody");
  const classes = Array.from(box.querySelectorAll("th"), (th) => th.className);
  const search = box.querySelector("input");
  const [previous, next] = box.querySelectorAll("button");
  const count = (n) => n.toLocaleString("en-US");
  let matches = rows;
  let first = 0;

  const show = () => {
    body.replaceChildren();
    const page = matches.slice(first, first + size);
    for (const row of page) {
      const tr = body.insertRow();
      row.forEach((text, i) => Object.assign(tr.insertCell(), { textContent: text, className: classes[i] }));
    }
    box.querySelector("output").value = page.length
      ? `${count(first + 1)}–${count(first + page.length)} of ${count(matches.length)}`
      : "No row matches";
    previous.disabled = first === 0;
    next.disabled = first + size >= matches.length;
  };

  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/);
    matches = rows.filter((row) => {
      const text = row.join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    first = 0;
    show();
  });
  previous.addEventListener("click", () => { first -= size; show(); });
  next.addEventListener("click", () => { first += size; show(); });
  search.hidden = previous.hidden = next.hidden = false;
  show();
}
