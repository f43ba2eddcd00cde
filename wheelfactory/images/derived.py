"""What a derived image must do if its additions bring in certain packages.

Such an image has uv and no wheelfactory. So the plan says it as data, which install.py applies.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from wheelfactory.environments.uv import TORCH_PACKAGES
from wheelfactory.spec.documents import Model
from wheelfactory.spec.targets.target import cuda_tag, jax_requirement

NEEDS_CUDA = r"^(nvidia-(cu|nccl|nv)|jax-cuda|cuda-(toolkit|bindings)|\S+==\S+\+cu\d).*"
"""Matches a line such as `nvidia-cublas==13.0`."""


class DerivedRule(Model):
    """If a line of what uv says matches `when`, and one matches `also`, the rest applies."""

    when: str
    also: str = ""
    say: str = ""
    refuse: str = ""  # An error. {} stands for the lines that match.
    requirement: str = ""
    override: str = ""
    flags: tuple[str, ...] = ()
    project: str = ""  # The text of a further pyproject.toml.


def rules_for(
    device: str,
    cuda: str | None,
    torch: str | None,
    torch_index: str | None,
    urls: Mapping[str, str],
    resolved: Sequence[str],
) -> list[DerivedRule]:
    """The rules of one image.

    :param torch: The version of torch that it has.
    :param urls: The manifest's source of each package, which beats any other URL.
    :param resolved: Its packages, each NAME==VERSION.
    """
    rules = [
        DerivedRule(
            when=rf"^{re.escape(name)} @ (?!{re.escape(url)})|`{re.escape(name)}`",
            say=f"something asks for {name} by another URL; the manifest's {url} wins",
            override=f"{name} @ {url}",
        )
        for name, url in urls.items()
    ]
    if device != "cpu":
        rules.append(
            DerivedRule(when="^jax==", requirement=jax_requirement(cuda, tpu=device == "tpu"))
        )
    rules += _torch_rules(cuda, torch, torch_index)

    if device == "tpu":
        refusal = "DEVICE=tpu, but the requirements bring in {}\n"
        refusal += "Move what needs CUDA to a requirements file of the GPU image."
        rules.append(DerivedRule(when=NEEDS_CUDA, refuse=refusal))
    chosen = "".join(f"(?!{re.escape(line)}$)" for line in resolved if "+" in line)
    refusal = "{} has merely the highest label, and may not fit\n"
    refusal += "Name that package to `wheelfactory image`, which chooses the wheel that does."
    rules.append(DerivedRule(when=rf"^{chosen}\S+==\S+\+\S*x[0-9a-f]{{6}}.*", refuse=refusal))
    return rules


def _torch_rules(cuda: str | None, torch: str | None, mirror: str | None) -> Iterator[DerivedRule]:
    """Take torch's packages from the index of the image's CUDA, unless the default one will do."""
    variant = cuda_tag(cuda) if cuda else "cpu"
    if torch and not torch.endswith(f"+{variant}"):
        return
    also = ""
    if not torch:
        other_cuda = rf"(?!{re.escape(cuda)}\b)" if cuda else ""
        also = rf"^nvidia-cuda-runtime\S*=={other_cuda}|\+{variant}$"

    for name in TORCH_PACKAGES:
        rule = DerivedRule(
            when=f"^{name}==", also=also, say=f"taking {name} from the {variant} index"
        )
        if not mirror:
            yield rule.model_copy(update={"flags": (f"--torch-backend={variant}",)})
            continue
        # The mirror also has old copies of other packages, and only a project can bind one to it.
        url = json.dumps(mirror.replace("{cuda}", variant))
        project = [
            f'project = {{name = "with-{name}", version = "0", dependencies = ["{name}"]}}',
            f'tool.uv.index = [{{name = "torch", url = {url}, explicit = true}}]',
            f'tool.uv.sources.{name}.index = "torch"',
        ]
        yield rule.model_copy(update={"project": "\n".join(project)})
