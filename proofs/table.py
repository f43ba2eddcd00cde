"""Write the table of proofs in docs/guides/recipes.md from the recipes' own `[[proofs]]`.

python -m proofs.table
"""

import re
from pathlib import Path

from wheelfactory.spec.recipes.recipe import PROOF_LEVELS, all_recipes

ROOT = Path(__file__).parents[1]
GUIDE = ROOT / "docs/guides/recipes.md"
HEADER = "| Recipe | Licence | Proof | Of |\n"


def table() -> str:
    lines = [HEADER, "| --- | --- | --- | --- |\n"]
    for recipe in all_recipes(ROOT):
        first_cells = f"`{recipe.name}` | {recipe.license}"
        for proof in recipe.proofs:
            about = ". ".join(filter(None, [proof.of, proof.note]))
            lines.append(f"| {first_cells} | {PROOF_LEVELS[proof.level]} | {about} |\n")
            first_cells = "|"
    return "".join(lines)


def updated_guide() -> str:
    before, _, rest = GUIDE.read_text().partition(HEADER)
    after = re.sub(r"\A(\|.*\n)*", "", rest)
    return before + table() + after


if __name__ == "__main__":
    GUIDE.write_text(updated_guide())
