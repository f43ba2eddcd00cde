"use strict";
// The address holds the whole state. data.py ranks the wheels and says what each fits.

const PAGE_SIZE = 25;
const FILTERS = {
  framework: /^(torch|jax|paddle) \d[\w.+]*$/,
  cuda: /^(\d\d\.\d|none)$/,
  python: /^3\.\d+t?$/,
  gpu: /^\d{2,3}$/,
  platform: /^(x86_64|aarch64)$/,
  glibc: /^2\.\d\d$/,
  only: /^(releases|nightlies)$/,
  tool: /^(pip|uv)$/,
  signer: /^\S+$/,
};
const EXAMPLES = {framework: "torch 2.12", cuda: "12.9", glibc: "2.31"}; // These offer "Other".
const OTHER = "other";

const base = folderOfThisPage();
const form = document.getElementById("setup");
const [search, view, notices] = ["search", "view", "notices"].map(id => document.getElementById(id));
const index = {overview: null, needsLogin: false, servesFolders: true};
const projects = new Map(); // By name: "loading", "failed", or the head and the wheels.
let shown = PAGE_SIZE;
let isTyping = false;

// ---- Loading

function folderOfThisPage() {
  const url = new URL(".", location.href);
  url.username = url.password = "";
  return url.href;
}

// The data files call these.
window.wheelfactory = {
  overview(overview) { index.overview = overview; },
  project(head, lines) {
    const wheels = lines.map(([filename, sha256, size, commit, time, target, facts]) => ({
      project: head.name, filename, sha256, size, commit, time,
      version: filename.split("-")[1], target: head.targets[target], facts: head.facts[facts],
    }));
    projects.set(head.name, {...head, wheels});
  },
};

function loadScript(path) {
  return new Promise(done => {
    document.head.append(element("script", {src: path, onload: done, onerror: done}));
  });
}

/** The project, or "loading" or "failed". The first call starts to load it. */
function project(name) {
  if (!projects.has(name)) {
    projects.set(name, "loading");
    const {serial} = index.overview.projects[name];
    loadScript(`landing/projects/${name}.js?${serial}`).then(() => {
      if (projects.get(name) === "loading") projects.set(name, "failed");
      renderSoon();
    });
  }
  return projects.get(name);
}

/** Asks as an installer would: with no login, and for a folder's address. */
async function probe() {
  if (location.protocol === "file:") return;
  const ask = (path, options) =>
    fetch(base + path, {method: "HEAD", cache: "no-store", ...options}).catch(() => null);
  const [anonymous, folder] = await Promise.all([
    ask("catalog.json", {credentials: "omit", redirect: "manual"}),
    ask("simple/", {}),
  ]);
  index.needsLogin = anonymous?.type === "opaqueredirect" || [401, 403].includes(anonymous?.status);
  index.servesFolders = ![403, 404].includes(folder?.status); // A bare bucket does not.
}

// ---- The state in the address

function readState() {
  const state = {ignored: []};
  const given = [...new URLSearchParams(location.search), ...new URLSearchParams(location.hash.slice(1))];
  for (const [name, text] of given) {
    const value = name === "q" ? text : text.trim();
    if (!value) continue;
    if (name === "package" && Object.hasOwn(index.overview.projects, normalised(value))) {
      state.package = normalised(value);
    } else if (name === "package" || name === "q") {
      state.q = value;
    } else if (isKnownFilter(name, value)) {
      state[name] = value;
    } else {
      state.ignored.push(`${name}=${value}`);
    }
  }
  return state;
}

function isKnownFilter(name, value) {
  const {pythons, gpus} = index.overview.choices;
  if (!Object.hasOwn(FILTERS, name) || !FILTERS[name].test(value)) return false;
  if (name === "python") return pythons.includes(value);
  return name !== "gpu" || Object.hasOwn(gpus, value);
}

function addressOf(state, changes) {
  const merged = Object.entries({...state, ...changes, ignored: null});
  return `${location.pathname}#${new URLSearchParams(merged.filter(([, value]) => value))}`;
}

function go(address, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  shown = PAGE_SIZE;
  render();
}
