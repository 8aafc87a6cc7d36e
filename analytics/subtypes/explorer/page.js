// A row of #diseases carries its disease's gzipped HTML. The address's fragment names the one that is open.
"use strict";

const diseases = [...document.querySelectorAll("#diseases tbody tr")];
const stage = document.getElementById("disease");

async function showDisease() {
  const hash = location.hash;
  const row = diseases.find((candidate) => candidate.querySelector("a").hash === hash);
  if (!row) return;
  const bytes = Uint8Array.from(atob(row.dataset.page), (character) => character.charCodeAt(0));
  const html = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  if (location.hash !== hash) return;
  stage.innerHTML = html;
  for (const other of diseases) other.setAttribute("aria-current", other === row);
  stage.scrollIntoView();
}

for (const row of diseases) row.addEventListener("click", () => (location.hash = row.querySelector("a").hash));
document.getElementById("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") document.querySelector("#diseases tbody tr:not([hidden])")?.click();
});
addEventListener("hashchange", showDisease);
showDisease();
