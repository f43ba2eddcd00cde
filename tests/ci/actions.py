"""Runs a generated workflow on this machine: its conditions, and its steps' real commands.

GitHub's own parts have stand-ins: the actions that check out and move artifacts, and `gh`.
"""

import fnmatch
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.git import git, head, write_files

STAND_INS = {
    "pipx": "#!/bin/sh\n",  # wheelfactory is installed already.
    "sudo": "#!/bin/sh\nexit 1\n",
    "gh": """#!/bin/sh
echo "$*" >> "$HUB/gh.log"
case "$1 $2" in
  "run list") cat "$HUB/scheduled" ;;
  "run download") cp -r "$HUB/artifacts/$3/$5" "$7" ;;
esac
""",
}
TOKEN = re.compile(r"'[^']*'|&&|\|\||!(?!=)|[A-Za-z][\w.-]*\(?")
OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}
FUNCTIONS = {
    "always": lambda: True,
    "cancelled": lambda: False,
    "fromJSON": json.loads,
    "toJSON": json.dumps,
}


def evaluate(expression, context):
    """GitHub's expressions are Python's, but for three operators and dotted names."""

    def translate(match):
        word = match[0]
        if word.startswith("'") or word.endswith("("):
            return word
        if word in OPERATORS:
            return OPERATORS[word]
        value = context
        for key in word.split("."):
            value = value.get(key, "") if value else ""
        return repr(value)

    return eval(f"({TOKEN.sub(translate, expression)})", dict(FUNCTIONS))


def expand(text, context):
    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(evaluate(match[1], context)), str(text))


@dataclass
class Hub:
    """A repository, with the variables and secrets of its environments, and its past runs."""

    folder: Path
    origin: Path
    environments: dict
    machine_env: dict  # What every runner has. It wins, so that tests use their own cache.
    runs: int = 0
    said: str = ""
    step_envs: list = field(default_factory=list)

    def __post_init__(self):
        write_files(self.folder, {"scheduled": "", "gh.log": ""})
        write_files(self.folder / "bin", STAND_INS)
        for name in STAND_INS:
            (self.folder / "bin" / name).chmod(0o755)

    def run(self, event, ref="refs/heads/main"):
        """Returns the names of the jobs that ran. A step that fails, fails the test."""
        self.runs += 1
        self.said, self.step_envs = "", []
        workflow = yaml.safe_load(git(self.origin, "show", "main:.github/workflows/wheels.yml"))
        github = {"event_name": event, "ref": ref, "run_id": self.runs, "token": "token"}
        needs = {}
        for name, job in workflow["jobs"].items():
            env = {**workflow["env"], **job.get("env", {})}
            context = {"github": github, "needs": needs, "vars": {}, "env": env}
            context |= self.environments.get(job.get("environment"), {})
            if not evaluate(job["if"], context):
                needs[name] = {"result": "skipped"}
                continue
            for index, cell in enumerate(_cells(job, context)):
                context |= {"matrix": cell, "strategy": {"job-index": index}, "steps": {}}
                self._run_job(job, self.folder / f"{self.runs}-{name}-{index}", context)
            outputs = {key: expand(text, context) for key, text in job.get("outputs", {}).items()}
            needs[name] = {"result": "success", "outputs": outputs}
        if event == "schedule":
            with (self.folder / "scheduled").open("a") as listed:
                print(self.runs, file=listed)
        return [name for name in needs if needs[name]["result"] == "success"]

    def _run_job(self, job, folder, context):
        (folder / "temp").mkdir(parents=True)
        context["runner"] = {"temp": str(folder / "temp")}
        for step in job["steps"]:
            if not evaluate(step.get("if", "always()"), context):
                continue
            if "uses" in step:
                inputs = {key: expand(text, context) for key, text in step["with"].items()}
                self._use(step["uses"].partition("@")[0], inputs, folder / "work")
            else:
                context["steps"][step.get("id")] = {"outputs": self._shell(step, folder, context)}

    def _use(self, action, inputs, work):
        artifacts = self.folder / "artifacts" / str(self.runs)
        if action == "actions/checkout":
            git(work.parent, "clone", "--branch=main", self.origin, work)
        elif action == "actions/upload-artifact":
            path, kept = Path(inputs["path"]), artifacts / inputs["name"]
            kept.mkdir(parents=True)
            if path.is_dir():
                shutil.copytree(path, kept, dirs_exist_ok=True)
            else:
                shutil.copy(path, kept)
        elif action == "actions/download-artifact":
            pattern = inputs.get("pattern") or inputs["name"]
            for name in fnmatch.filter(os.listdir(artifacts), pattern):
                shutil.copytree(artifacts / name, inputs["path"], dirs_exist_ok=True)
        else:
            assert action.startswith("actions/cache/")

    def _shell(self, step, folder, context):
        given = {**context["env"], **step.get("env", {})}
        env = {name: expand(text, context) for name, text in given.items()}
        self.step_envs.append(env)
        output = folder / "output"
        output.write_text("")
        runner = {
            "HUB": str(self.folder),
            "PATH": f"{self.folder / 'bin'}:{self.machine_env['PATH']}",
            "RUNNER_TEMP": context["runner"]["temp"],
            "GITHUB_OUTPUT": str(output),
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
            "GITHUB_SHA": head(self.origin),
            "GITHUB_REF_NAME": "main",
            "GITHUB_RUN_ID": str(self.runs),
        }
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=folder / "work",
            env={**os.environ, **env, **self.machine_env, **runner},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        self.said += done.stdout + done.stderr
        assert done.returncode == 0, f"{step['name']}:\n{done.stdout}{done.stderr}"
        return dict(line.split("=", 1) for line in output.read_text().splitlines())


def _cells(job, context):
    if "strategy" not in job:
        return [{}]
    return evaluate(job["strategy"]["matrix"].strip("${}"), context)["include"]
