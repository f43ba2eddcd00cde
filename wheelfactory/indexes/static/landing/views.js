// The two views, of all packages and of one, and the events that redraw them.

function packageView(name, state) {
  const data = project(name);
  const back = element("a", {href: addressOf(state, {package: null, q: null})}, "All packages");
  const heading = div("heading", element("h2", {}, name), back);
  if (data === "loading") return [heading, soft("Loading.")];
  if (data === "failed") return [heading, failure([name])];
  const found = searched(data, state);
  const wheels = fitting(data, found, state);
  const chosen = best(wheels, state);
  const release = chosen?.facts.nightly && best(wheels.filter(each => !each.facts.nightly), state);
  const open = leftOpen(wheels, state);
  const whyNone = wheels.length ? "The wheels that fit are reduced or withdrawn" : "No wheel fits";
  return [
    heading,
    open.length > 0 && div("notice warn", `Wheels differ by ${listed(open)}: say which you have.`),
    chosen ? card("Recommended", chosen, state) : buildCard(whyNone, data, state),
    release && card("Newest release", release, state),
    element("h3", {}, "Combinations", soft("the version that each one gets")),
    combinations(data, found, state),
    wheels.length > 0 &&
      element("h3", {}, "Wheels that fit", soft(`${wheels.length} of ${data.wheels.length}, best first`)),
    wheels.length > 0 && pagedList(wheels, wheel => wheelRow(wheel, state)),
  ];
}

function packageRow(name, matches, state) {
  const {release, nightly, count, targets, offered} = index.overview.projects[name];
  const about = [release && `release ${release}`, nightly && `nightly of ${day(nightly)}`];
  about.push(matches ? counted(matches.length, "matching wheel") : counted(count, "wheel"));
  const candidates = matches
    ? matches.filter(wheel => wheel.facts.offered).map(wheel => wheel.target)
    : offered.map(number => targets[number]);
  const hasFit = candidates.some(target => fits(target, state));
  const hasSetup = Object.keys(FILTERS).some(each => !["tool", "only"].includes(each) && state[each]);
  return element("a", {className: "row", href: addressOf(state, {package: name})},
    element("strong", {}, name),
    soft(about.filter(Boolean).join(" · ")),
    hasSetup ? chip(hasFit ? "has a wheel" : "needs a build", hasFit ? "good" : "warn") : soft(""));
}

/** The search may start with a package that the index does not have yet. */
function missingPackage(state) {
  const [name] = (state.q ?? "").trim().split(/[\s=@]+/);
  if (Object.hasOwn(index.overview.projects, normalised(name))) {
    const data = project(normalised(name));
    return data.wheels && buildCard("No wheel fits", data, state);
  }
  const isName = /^[a-z][\w.-]*$/i.test(name) && !/^(v\d.*|g?[0-9a-f]{4,})$/i.test(name);
  return isName && buildCard(`No wheel of ${name}`, {name}, state);
}

function listView(names, state) {
  const rows = [], failed = [];
  let loading = 0;
  for (const name of names) {
    // A name is found in the overview. Any other search needs the project's data.
    const data = (searchWords(name, state).length || state.signer || state.only) && project(name);
    if (!data) rows.push({name});
    else if (data === "loading") loading += 1;
    else if (data === "failed") failed.push(name);
    else rows.push({name, matches: searched(data, state)});
  }
  const found = rows.filter(({matches}) => !matches || matches.length);
  const status = loading ? "searching" : `${found.length} of ${names.length}`;
  const empty = names.length ? "No package, version or commit matches." : "Nothing is published here.";
  return [
    div("heading", element("h2", {}, "Packages"), soft(status)),
    failed.length > 0 && failure(failed),
    found.length
      ? pagedList(found, ({name, matches}) => packageRow(name, matches, state))
      : !loading && element("p", {className: "empty"}, empty),
    !found.length && !loading && !failed.length && missingPackage(state),
  ];
}

function fillForm(state) {
  const {choices, projects: summaries} = index.overview;
  const targets = Object.values(summaries).flatMap(each => each.targets);
  const offers = {
    framework: distinct(targets.flatMap(each => each.frameworks.map(frameworkLabel))),
    cuda: [...distinct(targets.map(each => each.cuda)), "none"],
    python: choices.pythons,
    gpu: Object.keys(choices.gpus),
    platform: ["x86_64", "aarch64"],
    glibc: ["2.17", "2.28", "2.31", "2.34", "2.35", "2.36", "2.39", "2.41"],
    only: ["releases", "nightlies"],
    tool: ["uv"],
    signer: distinct(Object.values(summaries).flatMap(each => each.signers)),
  };
  for (const [name, offered] of Object.entries(offers)) {
    const select = form.elements[name];
    const value = state[name] === "pip" ? "" : state[name] ?? "";
    const add = (text, each) => select.append(element("option", {value: each}, text));
    if (!select.options.length) {
      add(name === "tool" ? "pip" : "Any", "");
      const label = each => name === "gpu" ? `${choices.gpus[each]} sm_${each}`.trim() : each;
      offered.forEach(each => add(label(each), each));
      if (name in EXAMPLES) add("Other…", OTHER);
    }
    if (![...select.options].some(option => option.value === value)) add(value, value);
    select.value = value;
    select.classList.toggle("chosen", Boolean(value));
    select.parentElement.hidden = select.options.length < 2;
  }
  if (search.value !== (state.q ?? "")) search.value = state.q ?? "";
}

function render() {
  const state = readState();
  const {projects: summaries} = index.overview;
  const names = distinct(Object.keys(summaries).filter(name => summaries[name].count));
  const focused = document.activeElement?.id;
  fillForm(state);
  document.title = state.package ? `${state.package} · Wheel index` : "Wheel index";
  document.getElementById("home").href = addressOf(state, {package: null, q: null});
  document.getElementById("clear").href = addressOf({package: state.package}, {});
  const machine = `machine ${location.hostname} login USER password PASSWORD`;
  notices.replaceChildren(...[
    state.ignored.length > 0 &&
      div("notice warn", `Not understood in this link, and left out: ${state.ignored.join(", ")}`),
    index.needsLogin && div("notice warn",
      "This index needs a login. pip and uv take it from ~/.netrc: ", element("code", {}, machine)),
  ].filter(Boolean));
  // If the page got shorter than the visitor has scrolled, it would jump.
  view.style.minHeight = scrollY ? `${innerHeight - view.getBoundingClientRect().top}px` : "";
  const parts = state.package ? packageView(state.package, state) : listView(names, state);
  view.replaceChildren(...parts.flat().filter(Boolean));
  if (focused) document.getElementById(focused)?.focus({preventScroll: true});
}

let pendingRender = 0;
function renderSoon() {
  pendingRender ||= setTimeout(() => { pendingRender = 0; render(); }, 30);
}

// ---- Events

function listen() {
  form.onsubmit = event => event.preventDefault();
  form.onchange = ({target: {name, value}}) => {
    if (value === OTHER) value = prompt(`Write it like ${EXAMPLES[name]}`)?.toLowerCase();
    isTyping = false;
    if (value === undefined) render();
    else go(addressOf(readState(), {[name]: value}));
  };
  // One step back undoes a whole search, and not one letter of it.
  search.oninput = () => {
    go(addressOf(readState(), {q: search.value}), isTyping);
    isTyping = true;
  };
  document.onclick = event => {
    const link = event.target.closest("a");
    const isPlainClick = !(event.ctrlKey || event.metaKey || event.shiftKey);
    if (!link || link.pathname !== location.pathname || !isPlainClick) return;
    event.preventDefault();
    isTyping = false;
    scrollTo(0, 0);
    go(link.getAttribute("href"));
  };
  window.onpopstate = () => { isTyping = false; render(); };
}

Promise.all([loadScript(`landing/projects.js?${Date.now()}`), probe()]).then(() => {
  if (index.overview) {
    listen();
    render();
  } else {
    view.replaceChildren(div("notice bad",
      "The list of packages could not be loaded. Reload; if it stays so, publish any wheel again."));
  }
});
