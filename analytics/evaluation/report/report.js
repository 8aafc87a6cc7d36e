// Each .finder shows the curves of the target that the reader has found. curves.py writes its data.
"use strict";

const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;
const diagonal = (x, y) => ({ kind: "line", x, y, colour: MUTED, size: 1, style: "dashed" });

// A curve of few cases is a dashed fit, with its measured points on top.
function rankingMarks({ label, colour, measured, fitted }, x, y, origin = []) {
  const curve = fitted ?? measured;
  const hover = measured.sensitivity.map((sensitivity, point) =>
    `${label}\nFinds ${percent(sensitivity)} of the cases\nFlags ${percent(measured.rate[point])} of the others\n` +
    `${percent(measured.precision[point])} of the flagged are cases`);
  return [
    { kind: "line", x: [...origin, ...curve[x]], y: [...origin, ...curve[y]], colour, style: fitted ? "dashed" : "plain" },
    { kind: "dots", x: measured[x], y: measured[y], colour, size: fitted ? 7 : 5, hover },
  ];
}

function calibrationMarks({ label, colour, predicted, observed }) {
  const hover = predicted.map((risk, point) => `${label}\nPredicted ${percent(risk)}, observed ${percent(observed[point])}`);
  return [{ kind: "line", x: predicted, y: observed, colour, size: 1.5 }, { kind: "dots", x: predicted, y: observed, colour, hover }];
}

function plotsOf(methods, prevalence) {
  const share = (title, range = [-0.02, 1.04]) => ({ title, range, percent: true });
  const risks = methods.flatMap((method) => [...method.predicted, ...method.observed]).filter((risk) => risk > 0);
  const span = [Math.min(...risks) / 2, Math.min(2 * Math.max(...risks), 1.1)];
  const within = (steps) => [-6, -5, -4, -3, -2, -1, 0].flatMap((power) => steps.map((step) => step * 10 ** power))
    .filter((tick) => span[0] <= tick && tick <= span[1]);
  const ticks = [[1, 2, 5], [1, 3], [1]].map(within).find((found) => found.length <= 5);
  const best = Math.max(...methods.flatMap((method) => [...method.measured.precision, ...(method.fitted?.precision ?? [])]));
  return [
    {
      name: "roc", title: "ROC", x: share("False positive rate"), y: share("Sensitivity"),
      marks: [diagonal([0, 1], [0, 1]), ...methods.flatMap((method) => rankingMarks(method, "rate", "sensitivity", [0]))],
    },
    {
      name: "precision-recall", title: "Precision and recall", x: share("Recall"), y: share("Precision", [0, 1.08 * best]),
      marks: [diagonal([0, 1], [prevalence, prevalence]), ...methods.flatMap((method) => rankingMarks(method, "sensitivity", "precision"))],
    },
    {
      name: "risk-calibration", title: "Calibration", marks: [diagonal(span, span), ...methods.flatMap(calibrationMarks)],
      x: { ...share("Predicted risk", span), log: true, ticks }, y: { ...share("Observed share", span), log: true, ticks },
    },
  ];
}

function figuresRow({ label, colour, figures }) {
  const row = element("tr", ""), heading = element("th", "", label);
  heading.prepend(Object.assign(element("span", "swatch"), { style: `background: ${colour}` }));
  row.append(heading, ...figures.map(([value, interval]) => {
    const cell = element("td", "num", value);
    cell.append(element("small", "", interval));
    return cell;
  }));
  return row;
}

async function activateFinder(finder) {
  const part = (selector) => finder.querySelector(selector);
  const { study, methods, targets } = JSON.parse(await unpack(part(".curves > script").textContent));
  const panel = part(".curves"), search = part("input"), body = part("table.verdicts").tBodies[0];

  function say(heading, note, hasCurves) {
    part(".curves h3").textContent = heading;
    part(".curves h3 + p").textContent = note;
    part(".drawn").hidden = !hasCurves;
  }

  async function show(row) {
    for (const other of body.rows) other.ariaCurrent = other === row ? "true" : null;
    const id = row.dataset.target, target = targets[id], heading = `${target.name} (${id})`;
    panel.dataset.subject = id;
    if (!target.methods) return say(heading, "It has too few test cases or controls for its curves to be shown.", false);
    const own = target.methods.map((method, number) => ({ ...methods[number], ...method }));
    say(heading, `${target.cases} test cases, about ${percent(target.prevalence)} of those tested.`, true);
    part(".drawn tbody").replaceChildren(...own.map(figuresRow));
    const shared = { key: methods, subject: `${heading}, ${study}`, height: 300 }, figures = panel.querySelectorAll("figure");
    panel.ariaBusy = "true";
    await Promise.all(plotsOf(own.toReversed(), target.prevalence).map((plot, place) => showPlot(figures[place], { ...plot, ...shared })));
    panel.ariaBusy = "false";
  }

  // A whole number or name wins over a partial match. The table is filtered already.
  function showFound() {
    const wanted = search.value.trim().toLowerCase(), words = wanted.split(/\s+/);
    const rows = [...body.rows].filter((row) => !row.hidden);
    const skipped = [...(part("table.skipped")?.tBodies[0].rows ?? [])].map((row) => [...row.cells].map((cell) => cell.textContent));
    const isWanted = (...names) => names.some((name) => name.toLowerCase() === wanted);
    const exact = rows.find(({ dataset: { target } }) => isWanted(target, targets[target].name));
    const left = skipped.find(([id, name]) => isWanted(id, name)) ??
      (rows.length ? undefined : skipped.find(([id, name]) => words.every((word) => `${id} ${name}`.toLowerCase().includes(word))));
    if (exact || (rows.length && !left)) return show(exact ?? rows[0]);
    return left ? say(`${left[1]} (${left[0]})`, `It was skipped: ${left[2]}.`, false) : say("Nothing matches", "", false);
  }

  part(".controls").addEventListener("input", showFound);
  body.addEventListener("click", async ({ target }) => {
    await show(target.closest("tr"));
    part(".curves figure").scrollIntoView({ block: "nearest", behavior: "smooth" });
  });
  showFound();
}

drawPlots(document.querySelector("main"));
for (const finder of document.querySelectorAll(".finder")) activateFinder(finder);
