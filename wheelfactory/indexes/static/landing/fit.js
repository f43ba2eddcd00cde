// Which wheels fit what the visitor has, and answer the search.

const normalised = name => name.trim().toLowerCase().replace(/[-_.]+/g, "-");
const naturally = (a, b) => a.localeCompare(b, "en", {numeric: true});
const distinct = values => [...new Set(values.filter(Boolean))].sort(naturally);
const frameworkLabel = ({name, version}) => `${name} ${version}`;
const isVendorBuild = version => !/^[\d.]+(\+(cu\d+|cpu))?$/.test(version);
const publicVersion = wheel => wheel.version.split("+")[0];

function fitsFramework(target, wanted) {
  // A vendor's build is in an image, so it fits only those who say that they have it.
  if (!wanted) return !target.frameworks.some(each => each.vendor);
  const [name, version] = wanted.split(" ");
  const own = target.frameworks.find(each => each.name === name);
  if (!own) return !target.frameworks.length;
  if (own.vendor) return own.version === version;
  if (own.andNewer) return naturally(version, own.version) >= 0;
  return !isVendorBuild(version) && `${version.split("+")[0]}.`.startsWith(`${own.version}.`);
}

function fitsCuda(target, wanted) {
  if (!wanted || !target.cuda || target.cuda === wanted) return true;
  return !target.exactCuda && parseInt(target.cuda) === parseInt(wanted);
}

function fits(target, state) {
  return fitsFramework(target, state.framework)
    && fitsCuda(target, state.cuda)
    && (!state.python || target.pythons.includes(state.python))
    && (!state.gpu || !target.archs.length || target.gpus.includes(Number(state.gpu)))
    && (!state.platform || ["any", state.platform].includes(target.machine))
    && (!state.glibc || target.glibc <= Number(state.glibc.slice(2)));
}

/** The words of the search that are not the package's name. Each must be a version or a commit. */
function searchWords(name, state) {
  const names = [name, index.overview.projects[name]?.recipe ?? ""];
  const words = (state.q ?? "").toLowerCase().split(/[\s=@]+/).filter(Boolean);
  return words.filter(word => !names.some(each => each.includes(normalised(word))));
}

function answers(wheel, word) {
  const version = word.replace(/^v(?=\d)/, "");
  const next = wheel.version.charAt(version.length);
  if (wheel.version.startsWith(version) && !/\d/.test(next)) return true; // 2.1 is not 2.10.
  if (word === wheel.filename.toLowerCase() || word === wheel.facts.ref?.toLowerCase()) return true;
  const hash = word.replace(/^g/, "");
  return hash.length >= 4 && Boolean(wheel.commit)
    && (wheel.commit.startsWith(hash) || hash.startsWith(wheel.commit));
}

function searched(data, state) {
  const words = searchWords(data.name, state);
  return data.wheels.filter(wheel => words.every(word => answers(wheel, word))
    && (!state.only || Boolean(wheel.facts.nightly) === (state.only === "nightlies"))
    && (!state.signer || wheel.facts.signers?.includes(state.signer)));
}

function fitting(data, wheels, state) {
  const targets = new Set(data.targets.filter(target => fits(target, state)));
  return wheels.filter(wheel => targets.has(wheel.target));
}

/** The first on offer. Among its equals, `pin` prefers the visitor's very CUDA. */
function best(wheels, state) {
  // Most visitors who have not named a platform are on this one.
  const usual = state.platform ? [] : wheels.filter(wheel => wheel.target.machine !== "aarch64");
  if (usual.some(wheel => wheel.facts.offered)) wheels = usual;
  const first = wheels.find(wheel => wheel.facts.offered);
  if (!first?.target.cuda || !state.cuda || first.target.cuda === state.cuda) return first;
  const tier = wheel => [publicVersion(wheel), wheel.target.frameworks.map(frameworkLabel)].join();
  return wheels.find(wheel => wheel.facts.offered && wheel.target.cuda === state.cuda
    && tier(wheel) === tier(first)) ?? first;
}
