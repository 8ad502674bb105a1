"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const metrics = data.metrics;
const classes = metrics.classes;
const ALL = -1;
const PAGE = 12;
const MATRIX_CLASSES = 12;
const RIGHT = 0, IGNORED = 1;
const VERDICTS = ["right", "ignored", "wrong class", "poor box", "duplicate", "background"];
const ERRORS = {
  wrong_class: ["Wrong class", "right place, wrong name", "taking one class for another"],
  poor_box: ["Poor box", "right name, IoU under 0.5", "boxes that fit badly"],
  duplicate: ["Duplicate", "already found", "finding an object twice"],
  background: ["Background", "nothing labelled there", "boxes where nothing is labelled"],
  missed: ["Missed", "no box near it", "objects that it does not see at all"],
};
const state = { label: ALL, step: 0, sort: "objects", descending: true, shown: PAGE };

// Names come from users' files, so they only ever enter the page as text nodes and attributes.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat());
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const put = (id, ...children) => byId(id).replaceChildren(...children.flat());
const sum = (values) => values.reduce((a, b) => a + b, 0);
const fixed = (value, places = 3) => (value === null || Number.isNaN(value) ? "–" : value.toFixed(places));
const count = (value) => value.toLocaleString("en");
const percent = (share) => `${100 * share}%`;

const labels = classes.map((_, label) => label);
const scored = labels.filter((label) => classes[label].objects);
const chosen = () => (state.label === ALL ? labels : [state.label]);
const averaged = () => chosen().filter((label) => classes[label].objects);
const recommended = () => (state.label === ALL ? metrics : classes[state.label]).threshold;

function countsAt(step, group = chosen()) {
  const [right, wrong] = [data.right, data.wrong].map((rows) => sum(group.map((label) => rows[label][step])));
  const objects = sum(group.map((label) => classes[label].objects));
  const [precision, recall] = [right / (right + wrong), right / objects];
  return { right, wrong, missed: objects - right, precision, recall, f1: (2 * right) / (right + wrong + objects) };
}

function drawHeader() {
  const name = (path) => path.split(/[\\/]/).filter(Boolean).pop() ?? path;
  document.title = `${name(metrics.model)} on ${name(metrics.data)}`;
  put("title", document.title);
  const split = metrics.split === "all" ? "" : `The ${metrics.split} split: `;
  put("subtitle", `${split}${count(metrics.images)} images, ${count(metrics.objects)} objects, ${count(scored.length)} classes`);
  const figures = {
    ap: "AP, IoU 0.5 to 0.95", ap50: "AP at IoU 0.5", ap75: "AP at IoU 0.75",
    ap_small: "AP, small objects", ap_medium: "AP, medium", ap_large: "AP, large", ar100: "Average recall",
    ...("keypoint_ap" in metrics && { keypoint_ap: "Keypoint AP", keypoint_ap50: "Keypoint AP at OKS 0.5" }),
  };
  put("figures", Object.entries(figures).map(([key, title]) =>
    html("div", {}, html("b", {}, fixed(metrics[key])), html("span", { class: "quiet" }, title))));
  const [kind, cost] = Object.entries(metrics.ap50_costs).sort((a, b) => b[1] - a[1])[0];
  put("verdict", cost < 0.001 ? "No kind of error costs it anything at IoU 0.5."
    : ["It loses most to ", html("b", {}, ERRORS[kind][2]), `: ${fixed(cost)} of AP50.`]);
  put("notes", metrics.notes.map((note) => html("li", {}, note)));
  const byName = [...labels].sort((a, b) => classes[a].name.localeCompare(classes[b].name));
  put("class", html("option", { value: ALL }, "All classes"),
    byName.map((label) => html("option", { value: label }, classes[label].name)));
}

function drawControls() {
  byId("class").value = state.label;
  byId("threshold").value = state.step;
  put("threshold-value", fixed(state.step / 100, 2));
  put("recommended", `Recommended: ${fixed(recommended(), 2)}`);
  byId("recommended").disabled = recommended() === null;
  const now = countsAt(state.step);
  put("counts", ["right", "wrong", "missed"].flatMap((key) => [html("b", {}, count(now[key])), ` ${key} · `]),
    "F1 ", html("b", {}, fixed(now.f1, 2)));
}

function drawCosts() {
  const costs = Object.keys(ERRORS).map((kind) =>
    [kind, sum(averaged().map((label) => data.costs[kind][label])) / averaged().length]);
  const largest = Math.max(0.001, ...costs.map(([, cost]) => cost || 0));
  put("costs", costs.map(([kind, cost]) => html("div", { class: "cost" },
    html("span", {}, ERRORS[kind][0], html("small", {}, ERRORS[kind][1])),
    html("b", {}, fixed(cost)),
    html("i", { style: `--share: ${percent(cost / largest || 0)}` }))));
}

// Both axes run from 0 to 1, and a series has a value at each hundredth.
function chart(xTitle, series, dots) {
  const x = (value) => 32 + 318 * value, y = (value) => 216 - 192 * value;
  const ticks = [0, 0.25, 0.5, 0.75, 1].flatMap((tick) => [
    svg("line", { x1: x(0), x2: x(1), y1: y(tick), y2: y(tick) }),
    svg("text", { x: x(0) - 6, y: y(tick) + 4, "text-anchor": "end" }, `${tick}`),
    svg("text", { x: x(tick), y: y(0) + 15, "text-anchor": "middle" }, `${tick}`),
  ]);
  const lines = series.map(({ values, colour, title, faint }) => svg("polyline", {
    points: values.flatMap((value, at) => (Number.isNaN(value) ? [] : `${x(at / 100)},${y(value)}`)).join(" "),
    style: `stroke: var(--${colour}); stroke-width: ${faint ? 1 : 2.5}; opacity: ${faint ?? 1}`,
  }, svg("title", {}, title)));
  const legend = series.filter(({ faint }) => !faint).map(({ title, colour }, at) =>
    svg("text", { x: x(at / 3), y: 12, style: `fill: var(--${colour}); font-weight: 600` }, `● ${title}`));
  const marks = dots.filter(([across, up]) => !Number.isNaN(across + up)).map(([across, up, colour]) =>
    svg("circle", { cx: x(across), cy: y(up), r: 4.5, style: `fill: var(--${colour}); stroke: var(--card)` }));
  return svg("svg", { class: "chart", viewBox: "0 0 360 250", role: "img" }, ticks, lines, legend, marks,
    svg("text", { x: x(0.5), y: 247, "text-anchor": "middle" }, xTitle));
}

function drawCharts() {
  const now = countsAt(state.step), group = averaged();
  const mean = (iou) => Array.from({ length: 101 }, (_, at) =>
    sum(group.map((label) => data.curves[label][iou][at])) / group.length);
  const faint = Math.min(0.4, 6 / group.length);
  const each = group.length > 1 && group.length <= 100
    ? group.map((label) => ({ values: data.curves[label][0], colour: "quiet", title: classes[label].name, faint })) : [];
  put("curves", chart("precision against recall",
    [...each, { values: mean(0), colour: "blue", title: "IoU 0.5" }, { values: mean(1), colour: "orange", title: "IoU 0.75" }],
    group.length === 1 ? [[now.recall, now.precision, "blue"]] : []));

  const steps = Array.from({ length: 100 }, (_, step) => countsAt(step));
  const measures = [["precision", "Precision", "green"], ["recall", "Recall", "orange"], ["f1", "F1", "blue"]];
  put("sweep", chart("threshold",
    measures.map(([key, title, colour]) =>
      ({ values: steps.map((at) => at[key]), colour, title: `${title} ${fixed(now[key], 2)}` })),
    measures.map(([key, , colour]) => [state.step / 100, now[key], colour])));
}

function drawClasses() {
  const columns = { name: "Class", objects: "Objects", ap: "AP", ap50: "AP50", precision: "Precision", recall: "Recall", threshold: "Best threshold" };
  const rows = scored.map((label) => ({ ...classes[label], ...countsAt(state.step, [label]), label }));
  const order = (a, b) => (state.sort === "name" ? a.name.localeCompare(b.name) : (a[state.sort] || 0) - (b[state.sort] || 0));
  rows.sort((a, b) => (state.descending ? -1 : 1) * order(a, b));
  const headings = Object.entries(columns).map(([key, title]) => html("th", {
    onclick: () => update({ sort: key, descending: key === state.sort ? !state.descending : key !== "name" }),
  }, title + (key !== state.sort ? "" : state.descending ? " ↓" : " ↑")));
  put("classes", html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows.map((row) =>
    html("tr", {
      class: row.label === state.label ? "chosen" : "",
      onclick: () => update({ label: row.label === state.label ? ALL : row.label, shown: PAGE }),
    },
    html("td", { title: row.name }, row.name),
    html("td", {}, count(row.objects)),
    html("td", { class: "bar", style: `--share: ${percent(row.ap)}` }, fixed(row.ap)),
    html("td", {}, fixed(row.ap50)),
    [row.precision, row.recall, row.threshold].map((value) => html("td", {}, fixed(value, 2)))))));
}

function drawConfusion() {
  const cells = new Map(), [takenAway, takenFor, involved] = [0, 0, 0].map(() => labels.map(() => 0));
  for (const [truth, predicted, first, last, objects] of data.confusions) {
    if (state.step < first || state.step > last) continue;
    cells.set(`${truth} ${predicted}`, (cells.get(`${truth} ${predicted}`) ?? 0) + objects);
    takenAway[truth] += objects;
    takenFor[predicted] += objects;
    if ([ALL, truth, predicted].includes(state.label)) for (const label of [truth, predicted]) involved[label] += objects;
  }
  let shown = labels.filter((label) => classes[label].objects || data.wrong[label][state.step]);
  const cut = shown.length > MATRIX_CLASSES;
  if (cut) {
    const rank = (label) => (label === state.label) * 1e12 + involved[label] * 1e6 + classes[label].objects;
    shown = shown.sort((a, b) => rank(b) - rank(a)).slice(0, MATRIX_CLASSES);
  }
  put("confusion-note", "Rows are the truth, and columns what the model says.", cut ? ` These are the ${MATRIX_CLASSES} most confused classes.` : "");
  const cell = (value, total, tint, title) => html("td", {
    title, style: `--tint: var(--${tint}); --share: ${percent(value ? 0.08 + 0.62 * Math.sqrt(value / total) : 0)}`,
  }, value ? count(value) : "");
  const rows = shown.map((truth) => {
    const { name, objects } = classes[truth], right = data.right[truth][state.step];
    return html("tr", {}, html("th", {}, name),
      shown.map((predicted) => (predicted === truth ? cell(right, objects, "blue", `${name}, found`)
        : cell(cells.get(`${truth} ${predicted}`), objects, "red", `${name}, taken for ${classes[predicted].name}`))),
      cell(objects - right - takenAway[truth], objects, "orange", `${name}, not found`));
  });
  const spurious = shown.map((label) => {
    const [right, wrong] = [data.right, data.wrong].map((counts) => counts[label][state.step]);
    return cell(wrong - takenFor[label], right + wrong, "orange", `${classes[label].name}, on no object of its own`);
  });
  const headings = [...shown.map((label) => classes[label].name), "not found"].map((name) => html("th", {}, html("span", {}, name)));
  byId("confusion").style.setProperty("--cell", `${Math.min(72, 430 / (shown.length + 1))}px`);
  put("confusion", html("thead", {}, html("tr", {}, html("th", {}), headings)),
    html("tbody", {}, rows, html("tr", {}, html("th", {}, "no object"), spurious)));
}

// An image's boxes at the present threshold and class, in the order that they are drawn.
function marksOn(image) {
  const wanted = (label) => state.label === ALL || label === state.label;
  const found = image.found.filter(([, label, , step]) => step >= state.step && wanted(label));
  const matched = new Set(found.filter((row) => row[4] === RIGHT).map((row) => row[5]));
  const truth = image.truth.map(([box, label, ignored], at) => {
    const kind = ignored ? "ignored" : matched.has(at) ? "truth" : "missed";
    return { box, label, kind, text: classes[label].name, note: kind };
  });
  const predicted = found.reverse().map(([box, label, score, , verdict]) => ({
    box, kind: verdict > IGNORED ? "wrong" : VERDICTS[verdict], text: `${classes[label].name} ${fixed(score, 2)}`, note: VERDICTS[verdict],
  }));
  const marks = [...truth.filter(({ label }) => wanted(label)), ...predicted];
  const [right, wrong, missed] = ["right", "wrong", "missed"].map((kind) => marks.filter((mark) => mark.kind === kind).length);
  return { image, marks, right, wrong, missed };
}

function figure({ image, marks, right, wrong, missed }, large) {
  const [width, height] = image.size, size = Math.max(width, (height * 4) / 3) / (large ? 75 : 34);
  // A small picture names only the mistakes, and only while they can still be read.
  const named = ({ kind }) => (large ? kind !== "truth" : wrong + missed <= 10 && ["wrong", "missed"].includes(kind));
  const boxes = marks.map(({ box: [x, y, x2, y2], kind, text, note }) => svg("g", { class: kind },
    svg("rect", { x, y, width: x2 - x, height: y2 - y }, svg("title", {}, `${text}: ${note}`))));
  const names = marks.filter(named).map(({ box: [x, y], kind, text, note }) =>
    svg("text", { class: kind, x, y: Math.max(y - size / 4, size), "font-size": size }, large && kind === "wrong" ? `${text} (${note})` : text));
  image.element ??= image.picture ? svg("image", { href: `data:image/jpeg;base64,${image.picture}`, width, height, preserveAspectRatio: "none" }) : svg("g", {});
  return html("figure", {},
    svg("svg", { viewBox: `0 0 ${width} ${height}` }, large ? image.element.cloneNode() : image.element, boxes, names),
    html("figcaption", {}, html("span", { class: "quiet" }, image.name), html("span", {}, `${right} right · ${wrong} wrong · ${missed} missed`)));
}

function drawGallery() {
  const mistakes = (view) => view.wrong + view.missed;
  const views = data.images.map(marksOn).filter(({ marks }) => marks.length).sort((a, b) => mistakes(b) - mistakes(a));
  const enlarge = (view) => () => {
    put("viewer", figure(view, true));
    byId("viewer").showModal();
  };
  const figures = views.slice(0, state.shown).map((view) => fill(figure(view, false), { onclick: enlarge(view) }, []));
  put("gallery", figures.length ? figures : html("p", { class: "quiet" }, "None of the images in this report has that class."));
  byId("more").hidden = views.length <= state.shown;
}

function update(change) {
  Object.assign(state, change);
  for (const draw of [drawControls, drawCosts, drawCharts, drawClasses, drawConfusion, drawGallery]) draw();
}

const toRecommended = () => update({ step: Math.round(100 * (recommended() ?? 0)) });
byId("threshold").oninput = (event) => update({ step: Number(event.target.value) });
byId("class").onchange = (event) => update({ label: Number(event.target.value), shown: PAGE });
byId("recommended").onclick = toRecommended;
byId("more").onclick = () => update({ shown: state.shown + 2 * PAGE });
byId("viewer").onclick = () => byId("viewer").close();
drawHeader();
toRecommended();
