// The parts of the page: cards, rows and the table of combinations.

/** Strings become text nodes, so nothing that a wheel says is ever read as markup. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const div = (className, ...children) => element("div", {className}, ...children);
const soft = text => element("span", {className: "soft"}, text);
const chip = (text, kind = "") => text && element("span", {className: `chip ${kind}`}, text);
const day = time => time ? new Date(time * 1000).toISOString().slice(0, 10) : "";
const listed = words => new Intl.ListFormat("en").format(words);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function size(bytes) {
  const [scale, unit] = [[1e9, "GB"], [1e6, "MB"]].find(([each]) => bytes >= each) ?? [1e3, "kB"];
  return `${(bytes / scale).toFixed(1)} ${unit}`;
}

function commandLine(words) {
  const spans = words.flatMap((word, n) => [n && " ", element("span", {}, word)]);
  const code = element("code", {}, spans);
  const button = element("button", {type: "button"}, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    // The clipboard API is missing on a page that comes over plain HTTP from another machine.
    await (navigator.clipboard?.writeText(words.join(" ")) ?? document.execCommand("copy"));
    button.textContent = "Copied";
    setTimeout(() => { button.textContent = "Copy"; }, 1500);
  };
  return div("line", code, button);
}

function pythonLabel({pythons}) {
  if (pythons.length === index.overview.choices.pythons.length) return "any Python";
  return pythons.length ? `Python ${pythons[0]}${pythons.length > 1 ? "+" : ""}` : "";
}

function chipsOf({target, facts}) {
  const options = Object.entries(facts.options ?? {}).map(pair => pair.join("=")).join(" ");
  return [
    ...target.frameworks.map(each => chip(frameworkLabel(each) + (each.andNewer ? "+" : ""))),
    chip(target.cuda && `CUDA ${target.cuda}`),
    chip(pythonLabel(target)),
    chip(target.machine !== "any" && target.machine),
    chip(facts.revision && `revision ${facts.revision}`),
    chip(facts.mirrored && "public"),
    chip(facts.patched && "patched"),
    facts.reduced ? chip(`reduced: ${options}`, "warn") : chip(options),
    chip(facts.failed && `failed ${facts.failed.join(", ")}`, "bad"),
    chip(facts.yanked && ["yanked", facts.reason].filter(Boolean).join(": "), "bad"),
  ];
}

/** Why to trust it. */
function evidence(wheel) {
  const {facts, target} = wheel;
  const fact = (name, text, kind = "", title = "") =>
    div("", element("dt", {}, name), element("dd", {className: kind, title}, text));
  const link = (text, suffix) => element("a", {href: urlOf(wheel) + suffix}, text);
  const kernels = target.archs.map(arch => `sm_${arch}`).join(", ");
  const signers = (facts.signers ?? []).map(each => `${each.slice(0, 19)}…`).join(", ");
  const source = [wheel.commit?.slice(0, 12), day(wheel.time), facts.ref !== "HEAD" && facts.ref];
  const checks = facts.checks ? `✓ ${facts.checks.join(", ")}` : "none recorded";
  const gpuKind = facts.gpuPassed ? "yes" : facts.gpu?.startsWith("failed") ? "no" : "";
  const gpu = [kernels, ({yes: "✓ ", no: "✗ "}[gpuKind] ?? "") + (facts.gpu ?? "not run on a GPU")];
  const signed = [signers ? `key ${signers}` : "not signed", facts.publisher && `published by ${facts.publisher}`];
  const joined = parts => parts.filter(Boolean).join(" · ");
  return [
    element("dl", {},
      facts.failed
        ? fact("Checks", `✗ failed ${facts.failed.join(", ")}`, "no")
        : fact("Checks", checks, facts.checks ? "yes" : ""),
      fact("GPU", joined(gpu), gpuKind, facts.gpuSummary ?? ""),
      fact("Signer", joined(signed), "", (facts.signers ?? []).join("\n")),
      wheel.commit
        ? fact("Commit", joined(source), "", wheel.commit)
        : fact("Source", facts.mirrored ? `copied from ${facts.mirrored}` : "a release")),
    div("links",
      link(`Download (${size(wheel.size)})`, ""),
      facts.provenance && link("Provenance", ".provenance.json"),
      facts.checks && link("Statement", ".intoto.json"),
      facts.signers && link("Signatures", ".intoto.jsonl"),
      target.glibc > 0 && soft(`glibc 2.${target.glibc} or newer`)),
  ];
}

function card(title, wheel, state) {
  return element("article", {className: "panel"},
    div("chips",
      element("h3", {}, `${title}: ${publicVersion(wheel)}`),
      chip(wheel.facts.nightly && "nightly", "warn"),
      chipsOf(wheel)),
    commandLine(installWords(wheel, state)),
    evidence(wheel));
}

function buildCard(title, data, state) {
  return element("article", {className: "panel"},
    element("h3", {}, title),
    soft("Whoever can publish here makes one with:"),
    commandLine(buildWords(data, state)));
}

function wheelRow(wheel, state) {
  const origin = wheel.facts.nightly ? `${day(wheel.time)} · ${wheel.commit.slice(0, 7)}` : "release";
  const summary = element("summary", {},
    element("strong", {}, publicVersion(wheel)), soft(origin), div("chips", chipsOf(wheel)));
  const details = element("details", {}, summary);
  const fill = () => details.append(div("", commandLine(installWords(wheel, state)), evidence(wheel)));
  details.addEventListener("toggle", fill, {once: true});
  return details;
}

function pagedList(items, row) {
  const more = element("button", {type: "button", id: "more", className: "more"}, "Show more");
  more.onclick = () => { shown += 4 * PAGE_SIZE; render(); };
  return [div("panel list", items.slice(0, shown).map(row)), items.length > shown && more];
}

/** Framework and CUDA down, Python across. A cell leads to its wheel, or to its build command. */
function combinations(data, wheels, state) {
  const rows = new Map();
  for (const {frameworks, cuda} of data.targets) {
    const row = {framework: frameworks[0] && frameworkLabel(frameworks[0]), cuda: cuda ?? "none"};
    rows.set([row.framework, cuda ? `CUDA ${cuda}` : "no CUDA"].filter(Boolean).join(", "), row);
  }
  const specific = data.targets.filter(each => pythonLabel(each) !== "any Python");
  const pythons = distinct([...specific.map(each => each.pythons[0]), state.python]);
  const machines = distinct(data.targets.map(each => each.machine !== "any" && each.machine)).reverse();
  const firsts = new Map(); // Of each target, the best wheel on offer.
  for (const wheel of wheels) {
    if (wheel.facts.offered && !firsts.has(wheel.target)) firsts.set(wheel.target, wheel);
  }
  const columns = (machines.length ? machines : [null]).flatMap(platform =>
    (pythons.length ? pythons : [null]).map(python => ({python, platform})));
  const heading = ({python, platform}) => element("th", {scope: "col"},
    python ? `Python ${python}` : "Any Python", machines.length > 1 && div("", platform));
  const cell = (label, row, column) => {
    const wanted = {...state, ...row, ...column};
    const wheel = best([...firsts.values()].filter(each => fits(each.target, wanted)), wanted);
    const id = `cell ${label} ${column.python} ${column.platform}`.replaceAll(" ", "-");
    const link = {id, href: addressOf(wanted, {}), className: wheel ? "good" : "missing"};
    return element("td", {}, element("a", link, wheel ? publicVersion(wheel) : "missing"));
  };
  const labels = distinct([...rows.keys()]).reverse();
  return div("panel scroll", element("table", {},
    element("thead", {}, element("tr", {}, element("td", {}), columns.map(heading))),
    element("tbody", {}, labels.map(label => element("tr", {},
      element("th", {scope: "row"}, label),
      columns.map(column => cell(label, rows.get(label), column)))))));
}

function failure(names) {
  const retry = element("button", {type: "button"}, "Try again");
  retry.onclick = () => { names.forEach(name => projects.delete(name)); render(); };
  return div("notice bad", `The wheels of ${names.join(", ")} could not be loaded. `, retry);
}

/** What the visitor has not said, and would change which wheel fits. */
function leftOpen(wheels, state) {
  const targets = [...new Set(wheels.filter(each => each.facts.offered).map(each => each.target))];
  const differs = valueOf => new Set(targets.map(valueOf)).size > 1;
  return [
    !state.framework && differs(each => each.frameworks.map(frameworkLabel).join()) && "framework",
    !state.cuda && differs(each => each.cuda) && "CUDA",
    !state.python && differs(each => each.pythons.join()) && "Python",
    !state.gpu && differs(each => each.gpus.join()) && "GPU",
    !state.platform && differs(each => each.machine) && "platform",
  ].filter(Boolean);
}
