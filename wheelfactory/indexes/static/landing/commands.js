// The install and build commands, as lists of words that are quoted for a shell.

const quoted = word => /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
const urlOf = wheel =>
  `${base}files/${wheel.project}/${wheel.sha256.slice(0, 12)}/${encodeURIComponent(wheel.filename)}`;

function installWords(wheel, state) {
  const root = `${base}${wheel.facts.channel ? wheel.facts.channel + "/" : ""}simple/`;
  const source = index.servesFolders
    ? `--extra-index-url ${quoted(root)}`
    : `--find-links ${quoted(`${root}${wheel.project}/index.html`)}`;
  // A label names one input set. Without one, or to get what was signed, only the hash will do.
  const byHash = state.signer || wheel.facts.channel || !wheel.version.includes("+");
  const pin = byHash
    ? `${wheel.project} @ ${urlOf(wheel)}#sha256=${wheel.sha256}`
    : `${wheel.project}==${wheel.version}`;
  return [state.tool === "uv" ? "uv pip install" : "pip install", source, quoted(pin)];
}

function buildWords(data, state) {
  const [framework, version] = (state.framework ?? "").split(" ");
  const isVendor = version && isVendorBuild(version);
  const words = searchWords(data.name, state);
  const flags = {
    version: words.find(word => /^v?\d+\.\d[\w.]*$/.test(word))?.replace(/^v/, ""),
    githash: words.find(word => /^g?[0-9a-f]{7,40}$/.test(word))?.replace(/^g/, ""),
    // A vendor's framework comes with its own Python and CUDA, in its image.
    ...(isVendor ? {match: "YOUR_IMAGE"} : {
      python: state.python,
      cuda: state.cuda !== "none" && state.cuda,
      [framework]: framework !== "paddle" && version,
    }),
    arch: state.gpu,
    platform: state.platform,
    glibc: state.glibc && naturally(state.glibc, "2.28") < 0 && state.glibc,
  };
  const given = Object.entries(flags).filter(([, value]) => value);
  const rest = given.map(([name, value]) => `--${name} ${quoted(value)}`);
  return [`wheelfactory build ${quoted(data.build ?? data.name)}`, ...rest, "--publish"];
}
