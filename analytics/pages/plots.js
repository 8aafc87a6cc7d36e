// Draws each <figure class="plot"> from its JSON, which is a `Plot` of plots.py. A page's own script calls `drawPlots`
// on what it adds, with the reader's choices: { division, group, colouring }.
"use strict";

const INK = "#1c2733", MUTED = "#5b6875", RULE = "#dde3e9";
const FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, "Liberation Sans", sans-serif';
const SYMBOLS = { open: "circle-open", triangle: "triangle-up", cross: "x-thin-open" };
const MARGIN = { l: 48, r: 12, t: 8, b: 42 };
const LETTER_WIDTH = 6.1, MOST_NAMES = 24;
const CONFIG = { displayModeBar: false, showTips: false, typesetMath: false, doubleClick: false, showAxisRangeEntryBoxes: false };
const shownIn = new WeakMap();

async function unpack(packed) {
  const text = atob(packed), bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

// The page's policy knows Plotly's hash, so no other text could run here.
const plotlyLoaded = unpack(document.getElementById("plotly").textContent).then((source) => {
  document.head.append(Object.assign(document.createElement("script"), { textContent: source }));
});

// Plotly reads some HTML in every label.
function literal(text) {
  return text.replace(/[\0-\x1f]/g, " ").replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function clipped(text, letters) {
  const characters = [...text];
  return characters.length > letters ? `${characters.slice(0, letters - 1).join("").trimEnd()}\u2026` : text;
}

function wrapped(text, letters) {
  return (text.match(new RegExp(`\\S.{0,${letters}}(?=\\s|$)|\\S{1,${letters}}`, "gu")) ?? []).map(literal).join("<br>");
}

function hoverText(text) {
  const [heading, ...lines] = text.split("\n").map((line) => wrapped(line, innerWidth < 640 ? 28 : 48));
  return [`<b>${heading}</b>`, ...lines].join("<br>");
}

function groupOf({ group }, choices) {
  return typeof group === "object" ? group[choices.division] : group;
}

function isFaded(marks, choices) {
  return choices.group > 0 && (groupOf(marks, choices) ?? choices.group) !== choices.group;
}

function isDrawn(marks, choices) {
  return !marks.only_in || marks.only_in === choices.colouring || (choices.group > 0 && groupOf(marks, choices) === choices.group);
}

function traceOf(marks, choices) {
  const color = marks.colour?.[choices.colouring] ?? marks.colour ?? INK, faded = isFaded(marks, choices);
  const hover = faded ? undefined : marks.hover?.map(hoverText);
  const trace = {
    type: "scatter", x: marks.x, y: marks.y, showlegend: false, opacity: faded ? Math.min(0.1, (marks.opacity ?? 1) / 3) : marks.opacity ?? 1,
    hoverinfo: hover ? "text" : "skip", hovertext: hover, hoverlabel: { bordercolor: color },
  };
  if (marks.kind === "line") {
    return { ...trace, mode: "lines", line: { color, width: marks.size ?? 2, dash: marks.style === "dashed" ? "5px,4px" : "solid" } };
  }
  if (marks.kind === "area") {
    const line = { color: "#fff", width: marks.style === "outlined" ? 1.5 : 0 };
    return { ...trace, mode: "lines", line, fill: "toself", fillcolor: color, hoveron: "fills", text: hover?.[0], hovertext: undefined };
  }
  if (marks.kind === "dots") {
    const line = { color, width: /open|cross/.test(marks.style) ? 1.2 : 0 };
    return { ...trace, mode: "markers", marker: { color, line, opacity: 1, size: marks.size ?? 7, symbol: SYMBOLS[marks.style] ?? "circle" } };
  }
  const isBadge = marks.style === "badge";
  return {
    ...trace, mode: isBadge ? "markers+text" : "text", cliponaxis: false,
    text: marks.text.map((text) => literal(isBadge ? text : `\u2003${text}`)), textposition: isBadge ? "middle center" : "middle right",
    textfont: { color, size: marks.size ?? 11, weight: isBadge ? 700 : 400 }, marker: { color: "#fff", size: 20, line: { color, width: 1.5 } },
  };
}

function axisOf(axis, zooms, letters, nticks) {
  return {
    title: { text: literal(axis.title ?? ""), standoff: 8, font: { size: 12, color: MUTED } },
    type: axis.log ? "log" : "linear", range: axis.range?.map((end) => (axis.log ? Math.log10(end) : end)),
    tickvals: axis.ticks, ticktext: axis.labels?.map((label) => literal(clipped(label, letters))),
    tickformat: axis.percent ? ".2~%" : undefined, tickangle: 0, tickfont: { size: 11 }, ticklabelstandoff: 4, nticks,
    showgrid: axis.grid ?? true, gridcolor: "#edf0f3", zeroline: false, automargin: true, fixedrange: !zooms,
  };
}

// A name takes a side of its point where it covers no other name or point, so zooming in makes room for more.
function namesOf(plot, choices, layout, width) {
  const room = [width - MARGIN.l - MARGIN.r, plot.height - MARGIN.t - MARGIN.b];
  const pixel = (value, { range }, length) => (length * (value - range[0])) / (range[1] - range[0]);
  const pointsOf = (kind) => plot.marks.filter((marks) => marks.kind === kind && !isFaded(marks, choices)).flatMap((marks) =>
    marks.x.map((x, rank) => {
      const y = marks.y[rank], place = { across: pixel(x, layout.xaxis, room[0]), up: pixel(y, layout.yaxis, room[1]) };
      return { x, y, rank, text: marks.text?.[rank], color: marks.colour, ...place };
    }));
  const dots = pointsOf("dots"), placed = [];
  for (const { text, color, x, y, across, up } of pointsOf("names").sort((one, other) => one.rank - other.rank)) {
    if (across < 0 || across > room[0] || up < 4 || up > room[1] - 4) continue;
    const name = clipped(text, width < 500 ? 22 : 38), length = LETTER_WIDTH * name.length;
    const isFree = (left) =>
      left >= 0 && left + length <= room[0] &&
      placed.every((box) => Math.abs(box.up - up) > 14 || left > box.left + box.length + 16 || left + length + 16 < box.left) &&
      dots.every((dot) => Math.abs(dot.up - up) > 7 || dot.across < left || dot.across > left + length);
    const left = [across + 8, across - 8 - length].find(isFree);
    if (left === undefined) continue;
    const side = left > across ? { xanchor: "left", xshift: 6 } : { xanchor: "right", xshift: -6 };
    const annotation = { x, y, text: literal(name), ...side, showarrow: false, borderpad: 0, font: { size: 11, color } };
    if (placed.push({ left, up, length, annotation }) >= MOST_NAMES) break;
  }
  return placed.map((box) => box.annotation);
}

// A finger scrolls the page, until the buttons have zoomed in.
function dragMode(zoomed) {
  return matchMedia("(pointer: coarse)").matches ? Boolean(zoomed) && "pan" : "zoom";
}

function figureOf({ plot, choices, zoomed }, width) {
  const letters = Math.floor((0.44 * width) / LETTER_WIDTH);
  const layout = {
    width, height: plot.height, margin: plot.is_map ? { l: 4, r: 4, t: 4, b: 4 } : { ...MARGIN }, showlegend: false,
    font: { family: FONT, size: 12, color: INK }, dragmode: plot.zooms && dragMode(zoomed), hovermode: "closest",
    hoverlabel: { bgcolor: "#fff", align: "left", font: { family: FONT, size: 12, color: INK } },
    xaxis: axisOf({ ...plot.x, ...zoomed?.x }, plot.zooms, letters, plot.y?.labels && width < 500 ? 4 : 7),
    yaxis: axisOf({ ...plot.y, ...zoomed?.y }, plot.zooms, letters, 7),
  };
  if (plot.is_map) layout.yaxis.scaleanchor = "x";
  if (plot.zooms) layout.annotations = namesOf(plot, choices, layout, width);
  const marks = plot.marks.filter((one) => one.kind !== "names" && isDrawn(one, choices));
  return { data: marks.map((one) => traceOf(one, choices)), layout };
}

function keyOf({ plot, choices }) {
  return (plot.key ?? []).filter((entry) => isDrawn(entry, choices));
}

async function draw(figure) {
  const shown = shownIn.get(figure), canvas = figure.querySelector(".canvas");
  await plotlyLoaded;
  if (!canvas.clientWidth) return;
  shown.width = canvas.clientWidth;
  const { data, layout } = figureOf(shown, shown.width), isNew = !canvas.layout;
  await Plotly.react(canvas, data, layout, CONFIG);
  if (isNew) canvas.on("plotly_relayout", () => zoomTo(figure, canvas.layout.xaxis.range, canvas.layout.yaxis.range));
  figure.querySelector(".key").replaceChildren(...keyOf(shown).map(({ label, colour }) => {
    const entry = element("span", "", label);
    entry.prepend(Object.assign(element("span", "swatch"), { style: `background: ${colour}` }));
    return entry;
  }));
}

function zoomTo(figure, x, y) {
  shownIn.get(figure).zoomed = x && { x: { range: [...x] }, y: { range: [...y] } };
  return draw(figure);
}

async function saveSvg(figure) {
  const shown = shownIn.get(figure), { plot, choices } = shown, key = keyOf(shown);
  const width = Math.max(shown.width, 720), { data, layout } = figureOf(shown, width);
  const notes = [plot.subject, choices.group && `group ${choices.group} picked`, document.querySelector("header .notice") && "synthetic data"];
  const subtitle = { text: literal(notes.filter(Boolean).join(", ")), font: { size: 12, color: MUTED } };
  const below = 20 * key.length + 12;
  Object.assign(layout, {
    height: plot.height + 66 + below, margin: { ...layout.margin, t: layout.margin.t + 66, b: layout.margin.b + below },
    title: { text: literal(plot.title), subtitle, x: 0.01, y: 1, yanchor: "top", pad: { t: 14 }, font: { size: 15, weight: 700 } },
    showlegend: true, legend: { xref: "container", yref: "container", x: 0.01, y: 0, xanchor: "left", yanchor: "bottom" },
  });
  for (const { label, colour } of key) {
    data.push({ type: "scatter", mode: "markers", x: [null], y: [null], name: literal(label), marker: { color: colour, size: 10 } });
  }
  const svg = await Plotly.toImage({ data, layout, config: CONFIG }, { format: "svg", imageDataOnly: true, width, height: layout.height });
  download(fileName(figure, plot.name, "svg"), "image/svg+xml", svg);
}

const resized = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const figure = target.closest("figure");
    if (target.clientWidth !== shownIn.get(figure).width) draw(figure);
  }
});

function adopt(figure, plot) {
  const bar = figure.querySelector(".bar");
  if (plot.zooms) {
    const scaled = (factor) => () => {
      const { x, y } = shownIn.get(figure).zoomed ?? plot;
      const about = ({ range: [low, high] }) => [-1, 1].map((side) => (low + high + side * factor * (high - low)) / 2);
      zoomTo(figure, about(x), about(y));
    };
    bar.append(button("+", scaled(0.6), "Zoom in"), button("\u2212", scaled(1 / 0.6), "Zoom out"), button("Reset", () => zoomTo(figure)));
    figure.querySelector(".canvas").addEventListener("dblclick", () => zoomTo(figure));
  }
  bar.append(button("Save SVG", () => saveSvg(figure)));
  figure.querySelector(".canvas").after(element("div", "key"));
  resized.observe(figure.querySelector(".canvas"));
}

function showPlot(figure, plot, choices = {}) {
  if (!shownIn.has(figure)) adopt(figure, plot);
  const width = figure.querySelector(".canvas").clientWidth;
  shownIn.set(figure, { ...shownIn.get(figure), plot: { height: 320, zooms: false, ...plot }, choices, width });
  return draw(figure);
}

// `aria-busy` is false once every figure is drawn.
async function drawPlots(root, choices = {}) {
  root.ariaBusy = "true";
  await Promise.all([...root.querySelectorAll("figure.plot > script")].map((source) =>
    showPlot(source.parentElement, shownIn.get(source.parentElement)?.plot ?? JSON.parse(source.textContent), choices)));
  root.ariaBusy = "false";
}

function removePlots(root) {
  for (const canvas of root.querySelectorAll(".canvas")) {
    resized.unobserve(canvas);
    window.Plotly?.purge(canvas);
  }
}
