// A row of #diseases carries its disease's gzipped HTML. The address's fragment names the one that is open.
"use strict";

const diseases = [...document.querySelectorAll("#diseases tbody tr")];
const stage = document.getElementById("disease");
const control = (name) => stage.querySelector(`select[name=${name}]`);
let choices;

function applyChoices(changes) {
  choices = { ...choices, ...changes };
  const { division, group, colouring } = choices;
  for (const part of stage.querySelectorAll("[data-division]")) part.hidden = part.dataset.division !== division;
  for (const row of stage.querySelectorAll("[data-groups]")) row.hidden = group > 0 && !row.dataset.groups.split(" ").includes(`${group}`);
  stage.classList.toggle("picked", group > 0);
  for (const pick of stage.querySelectorAll("[data-pick]")) {
    const isPicked = Number(pick.dataset.pick) === group;
    if (pick.tagName === "BUTTON") pick.ariaPressed = isPicked;
    else pick.classList.toggle("faded", group > 0 && !isPicked);
  }
  // The map offers the groups of the open division, and no other's.
  for (const option of control("colouring")?.options ?? []) {
    option.hidden = option.disabled = option.value !== division && isDivision(option.value);
    option.selected = option.value === colouring;
  }
  return drawPlots(stage, choices);
}

function isDivision(name) {
  return [...stage.querySelectorAll("[data-division]")].some((part) => part.dataset.division === name);
}

function activateDisease() {
  const division = stage.querySelector("[data-division]")?.dataset.division;
  return applyChoices({ division, group: 0, colouring: control("colouring")?.value });
}

async function showDisease() {
  const hash = location.hash;
  const row = diseases.find((candidate) => candidate.querySelector("a").hash === hash);
  if (!row) return;
  stage.ariaBusy = "true";
  const html = await unpack(row.dataset.page);
  if (location.hash !== hash) return;
  removePlots(stage);
  stage.innerHTML = html;
  offerTables(stage);
  for (const other of diseases) other.setAttribute("aria-current", other === row);
  stage.scrollIntoView();
  activateDisease();
}

stage.addEventListener("click", ({ target }) => {
  const group = Number(target.closest("[data-pick]")?.dataset.pick);
  if (group >= 0) applyChoices({ group: group === choices.group ? 0 : group });
});
stage.addEventListener("change", ({ target: { name, value } }) => {
  if (name === "colouring") applyChoices({ colouring: value });
  else applyChoices({ division: value, group: 0, colouring: isDivision(choices.colouring) ? value : choices.colouring });
});
for (const row of diseases) row.addEventListener("click", () => (location.hash = row.querySelector("a").hash));
document.getElementById("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") document.querySelector("#diseases tbody tr:not([hidden])")?.click();
});
addEventListener("hashchange", showDisease);
activateDisease();
showDisease();
