"""The settings of the compiler wrapper, which it reads from build.json."""

from pathlib import Path
from typing import Any

from wheelfactory import files
from wheelfactory.compiler import store
from wheelfactory.environments.sandbox import ROOT, Sandbox
from wheelfactory.environments.toolchain import Toolchain
from wheelfactory.spec.build import Build

PYTHON_FLAGS = (
    *("{}/include", "{}/compiler_compat", "{}/share/python_compiler_compat"),
    *("-L{}/lib", "-Wl,-rpath-link,{}/lib", "-Wl,-rpath,{}/lib"),
)


def wheel_headers(sandbox: Sandbox) -> list[str]:
    folders = sorted(sandbox.folder.glob("site/nvidia/*/include"))
    return [str(sandbox.root / path.relative_to(sandbox.folder)) for path in folders]


def launcher_config(
    build: Build, sandbox: Sandbox, tools: Toolchain, tree: Path, relayed: bool
) -> dict[str, Any]:
    """The content of build.json, which everything in `inside` reads."""
    root, config, target = sandbox.root, build.config, build.target
    version = f"python{target.python}"
    prefix = [root / "toolchain"] if tools.prefix else []
    toolkit = [root / "cuda"] if tools.cuda else []
    others = [sandbox.folder / "site", *([tools.prefix] if tools.prefix else [])]
    frameworks = [each.version for each in target.frameworks]
    namespace = [tools.identity, frameworks, store.shadowing_headers(tree, others)]
    ccache = sandbox.mount("tools", store.ccache(sandbox.executor.machine, sandbox.cache))
    options = " ".join(f"--option {key}={value}" for key, value in build.provenance.options.items())
    return {
        "root": str(root),
        "source": str(root / "src"),
        "subdirectory": config.subdirectory,
        "config_settings": {
            key: build.fill(value) for key, value in config.config_settings.items()
        },
        "project_requires": config.project_requires,
        "tools": {**tools.tools, "ccache": str(ccache / "bin/ccache")},
        "path": [str(each / "bin") for each in (root, root / "env", *toolkit, *prefix)],
        "paths": [
            (f"{root}/env/lib/{version}/site-packages", f"{root}/site"),
            (f"{root}/python/include/{version}", f"{root}/include"),
        ],
        # conda's Python would offer its own zlib, OpenSSL, libstdc++ and linker to the project.
        "drop_flags": [
            flag.format(base)
            for base in {ROOT / "python", root / "python"}
            for flag in PYTHON_FLAGS
        ],
        "include": [
            *(f"{each}/include" for each in (*toolkit, *prefix)),
            *wheel_headers(sandbox),
            *map(str, supplier.headers if (supplier := sandbox.executor.supplier) else ()),
        ],
        "library": [
            *(f"{each}/{name}" for each in toolkit for name in ("lib", "lib/stubs")),
            f"{root}/links",
        ],
        "replace_flags": config.replace_flags,
        "archs": target.archs,
        "arch_mode": config.arch_mode,
        "debug_info": build.provenance.expect.debug_info,
        "seeded": tools.seeded,
        "precompile": [build.fill(header, source=root / "src") for header in config.precompile],
        "leave_out": build.left_out(),
        "left_out_functions": config.left_out_functions,
        "left_out_message": f"this {build.recipe.name} wheel was built with {options}, which left "
        "out the kernel {function}. Install a wheel built with that option widened or without it.",
        "namespace": files.digest(namespace)[:16],
        "remote_relay": relayed,
    }
