// @ts-check
// Whatever the silo says goes into text nodes, never into markup.

/** @typedef {{cold: unknown, lease_left_ms: number, applied: number, promises_ms: number[], disk_full: boolean}} Condition */
/** @typedef {{memory_limit: number, eviction: string, audited: string[]}} Policy */
/**
 * @typedef {{slot: number, leader: ?number, term: ?number, cohort: (?Condition)[], condition: Condition,
 *   advice: (?string)[], policy: Policy, keys: number, memory: number, local_reads: number,
 *   barrier_reads: number, commands: number, connections: number, now_ms: number,
 *   certificate_expiry: ?number, events: {at_ms: number, trouble: boolean, text: string}[]}} Report
 */

const POLL_MS = 500;
const SAMPLES = 60;
const PERMIT_MS = 15000;
const EXPIRY_WARNING_DAYS = 30;
const RADIUS = 62;
const PLACES = [[280, 72], [80, 326], [480, 326]];

/** @type {[string, string, (report: Report) => number][]} */
const RATES = [
  ["local reads", "hot", (report) => report.local_reads],
  ["barrier reads", "cold", (report) => report.barrier_reads],
  ["commands", "", (report) => report.commands],
  ["log entries", "", (report) => report.condition.applied],
];

/** @type {Report[]} */
const reports = [];

/** @type {(namespace: string) => (tag: string, attributes: object, ...children: (Node | string)[]) => Element} */
const maker = (namespace) => (tag, attributes, ...children) => {
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
};
const html = maker("http://www.w3.org/1999/xhtml");
const svg = maker("http://www.w3.org/2000/svg");

/** @type {(id: string) => HTMLElement} */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(value: number) => string} */
const count = (value) => Math.round(value).toLocaleString("en");

/** @type {(bytes: number) => string} */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(report: Report, slot: number) => Element} */
function drawSilo(report, slot) {
  const condition = report.cohort[slot];
  const [tone, state] = !condition ? ["bad", "out of reach"] : condition.cold ? ["cold", "cold"] : ["hot", "hot"];
  const left = condition?.lease_left_ms ?? 0;
  const ring = { class: "permit", r: RADIUS, pathLength: 1, transform: "rotate(-90)" };
  return svg("g", { id: `silo${slot}`, class: tone, transform: `translate(${PLACES[slot]})` },
    svg("circle", { r: RADIUS }),
    svg("circle", { ...ring, "stroke-dasharray": `${left / PERMIT_MS} 1` }),
    svg("text", { class: "name", y: -14 }, `silo ${slot}`),
    svg("text", { class: "state", y: 6 }, condition && report.leader === slot ? `${state}, leader` : state),
    svg("text", { y: 25 }, left ? `permit ${(left / 1000).toFixed(1)} s` : condition ? "no permit" : ""));
}

/** @type {(report: Report, giver: number, holder: number) => Element} */
function drawPromise(report, giver, holder) {
  const left = report.cohort[holder]?.promises_ms[giver] ?? 0;
  const [[x, y], [endX, endY]] = [PLACES[giver], PLACES[holder]];
  const length = Math.hypot(endX - x, endY - y);
  const [dx, dy] = [(endX - x) / length, (endY - y) / length];
  /** @type {(along: number, aside: number) => number[]} */
  const at = (along, aside) => [x + dx * along - dy * aside, y + dy * along + dx * aside];
  const [[x1, y1], [x2, y2]] = [at(RADIUS + 12, 8), at(length - RADIUS - 14, 8)];
  const [labelX, labelY] = at(length / 2, 21 + 20 * Math.abs(dy));
  return svg("g", {},
    svg("line", { class: left ? "promise" : "promise none", x1, y1, x2, y2 }),
    svg("text", { x: labelX, y: labelY + 4 }, left ? `${left} ms` : ""));
}

/** @type {(rate: typeof RATES[number]) => Element} */
function drawRate([name, tone, read]) {
  const rates = reports.slice(1).map((report, before) =>
    Math.max(0, read(report) - read(reports[before])) * 1000 / Math.max(1, report.now_ms - reports[before].now_ms));
  const top = Math.max(1, ...rates);
  const points = rates.map((rate, at) => `${SAMPLES - rates.length + at + 1},${1 - rate / top}`).join(" ");
  return html("div", { class: `rate ${tone}` },
    html("p", {}, html("b", {}, count(rates.at(-1) ?? 0)), name),
    svg("svg", { viewBox: `1 0 ${SAMPLES - 1} 1`, preserveAspectRatio: "none", "aria-hidden": true },
      svg("polyline", { points })));
}

/** @type {(report: Report) => Element[]} */
function advise(report) {
  /** @type {(tone: string, text: string) => Element} */
  const line = (tone, text) => html("li", { class: tone }, text);
  const lines = report.cohort.flatMap((condition, slot) => [
    ...(report.advice[slot] ? [line("cold", `Silo ${slot} is cold. ${report.advice[slot]}`)] : []),
    ...(condition?.disk_full ? [line("bad", `Silo ${slot}'s disk is full. Free some space there.`)] : []),
  ]);
  const days = ((report.certificate_expiry ?? Infinity) - report.now_ms / 1000) / 86400;
  if (days < EXPIRY_WARNING_DAYS) {
    const when = days < 0 ? "has run out" : `runs out in ${Math.floor(days)} days`;
    lines.push(line("bad", `This silo's certificate ${when}. Renew it with “trilease cert renew”.`));
  }
  return lines;
}

/** @type {(tone: string, text: string) => void} */
function pronounce(tone, text) {
  if (part("verdict").textContent !== text) Object.assign(part("verdict"), { className: tone, textContent: text });
}

/** @type {(report: Report) => void} */
function show(report) {
  const hot = report.cohort.filter((condition) => condition && !condition.cold).length;
  if (hot === 3) pronounce("hot", "All three silos are hot");
  else if (report.leader === null || report.cohort.filter(Boolean).length < 2) pronounce("bad", "No quorum");
  else pronounce("cold", `${hot} of 3 silos are hot. Cold reads are slower, and still correct`);
  part("viewpoint").textContent = `as silo ${report.slot} sees it`;
  part("advice").replaceChildren(...advise(report));

  const slots = [0, 1, 2];
  part("drawing").replaceChildren(
    ...slots.flatMap((giver) => slots.filter((holder) => holder !== giver).map((holder) => drawPromise(report, giver, holder))),
    ...slots.map((slot) => drawSilo(report, slot)));
  part("rates").replaceChildren(...RATES.map(drawRate));

  const { memory_limit, eviction, audited } = report.policy;
  const figures = {
    keys: count(report.keys),
    memory: `${size(report.memory)} of ${size(memory_limit)}, then ${eviction === "lru" ? "evict" : "refuse"}`,
    connections: count(report.connections),
    log: `entry ${count(report.condition.applied)}, term ${report.term ?? "unknown"}`,
    audited: audited.join(", ") || "no keys",
  };
  part("figures").replaceChildren(
    ...Object.entries(figures).flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
  part("events").replaceChildren(...report.events.map(({ at_ms, trouble, text }) =>
    html("li", { class: trouble ? "bad" : "" }, html("time", {}, new Date(at_ms).toLocaleString("sv")), text)));
}

async function poll() {
  const main = /** @type {HTMLElement} */ (document.querySelector("main"));
  try {
    // Without the credentials that the page's own address may hold, which `fetch` refuses.
    const url = new URL("status.json", location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(3000) });
    if (!response.ok) throw new Error(`status ${response.status}`);
    const report = await response.json();
    reports.push(report);
    reports.splice(0, reports.length - SAMPLES - 1);
    show(report);
    main.className = "";
  } catch {
    pronounce("bad", "This silo does not answer. Below is what it last said");
    main.className = "stale";
  }
  setTimeout(poll, POLL_MS);
}

poll();
