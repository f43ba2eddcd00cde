import re
from pathlib import Path

HERE = Path(__file__).parent


def test_the_table_of_faults_names_tests_that_exist():
    guide = (HERE.parents[1] / "docs/guides/verification.md").read_text()
    listed = set(re.findall(r"`(test_\w+)`", guide))
    sources = "".join(path.read_text() for path in HERE.glob("test_*.py"))
    assert listed
    assert listed - set(re.findall(r"def (test_\w+)", sources)) == set()
