import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from tests.support.downstream import make_venv, sh
from tests.support.git import write_files
from tests.support.wheels import make_wheel
from wheelfactory.errors import InputError
from wheelfactory.spec.requirements import parse_line, read_constraints, read_requirements

LOCK = """\
# This file was made by a locking tool
--index-url https://example.invalid/simple
-e .
-e git+https://example.invalid/a.git@v1#egg=Some_Tool&subdirectory=py
-r more/base.txt
JAX[cuda13]==0.10.2 \\
    --hash=sha256:aaaa \\
    --hash sha256:bbbb
    # via flax
toy == 1.0  # held back
    --hash=sha256:cccc
old==1.0 ; python_version < "3.9"
"""
NESTED = {"more/base.txt": "-c../bounds.txt\nsix==1.16\n", "bounds.txt": "numpy<3\\"}
PLAIN = (
    "jax==0.10.2",
    "numpy<3",
    'old==1.0; python_version < "3.9"',
    "six==1.16",
    "some-tool @ git+https://example.invalid/a.git@v1#subdirectory=py",
    "toy==1.0",
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", " \r\n"])
def test_a_lock_becomes_plain_constraints_however_it_was_saved(tmp_path, encoding, end):
    texts = {"lock.txt": LOCK, **NESTED}
    write_files(tmp_path, {k: v.replace("\n", end).encode(encoding) for k, v in texts.items()})
    assert read_constraints([tmp_path / "lock.txt"]) == PLAIN


@pytest.mark.slow
def test_pip_refuses_the_lock_and_obeys_what_we_make_of_it(tmp_path):
    write_files(tmp_path, {"lock.txt": LOCK, **NESTED})
    for version in ("1.0", "2.0"):
        make_wheel(tmp_path / "wheels", "toy", version)
    (tmp_path / "plain.txt").write_text("\n".join(read_constraints([tmp_path / "lock.txt"])))
    venv = make_venv(tmp_path / "venv")
    install = ["install", "--dry-run", "--no-index", "-f", "wheels", "toy", "-c"]
    sh("pip", *install, "lock.txt", cwd=tmp_path, code=1)
    assert "toy-1.0" in sh("pip", *install, "plain.txt", cwd=tmp_path).stdout.splitlines()[-1]
    assert "toy==1.0" in sh("uv", "pip", *install, "plain.txt", "-p", venv, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("numpy=1.26", "is not a requirement"),
        ("numpy 1.26", "is not a requirement"),
        ("git+https://example.invalid/a.git", "does not say which package"),
        ("-r missing.txt", "does not exist"),
        ("-r c.txt", "includes itself"),
        ("-r https://example.invalid/c.txt", "is not a local file"),
        ("-r", "lacks its value"),
        ("--upgrade", "is not an option"),
        ("six @ file:///croot/six_1/work", "a file of one machine"),
        ("a @ git+https://me:hunter2@example.invalid/a.git", "has a login"),
        ("--extra-index-url https://hunter2@example.invalid/simple", "has a login"),
    ],
)
def test_an_unclear_line_is_named(tmp_path, line, said):
    (tmp_path / "c.txt").write_text(f"six==1.16\n\n{line}\n")
    with pytest.raises(InputError, match=rf"c\.txt:3: .*{said}") as error:
        read_constraints([tmp_path / "c.txt"])
    assert "hunter2" not in str(error.value)


SEEDED = settings(max_examples=150, derandomize=True, deadline=None, database=None)
PIECES = [
    *("a", "A_b", "[x]", "==", ">=", "1.0", ".*", ",", ";", " @ ", "os_name", "'", '"', "(", ")"),
    *("-e", "-r", "-c", "-i", "--pre", "--hash=", "sha256:00", "git+", "https://", "host", "/"),
    *("u:p@", "${V}", "#", "egg=", "&", ".whl", "\\", "\n", " ", "\t", "é", "./", "file:"),
]


@SEEDED
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_read_or_refused_and_what_is_read_reads_the_same_again(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzzed.txt"
    path.write_text(text)
    try:
        lines = read_requirements([path])
    except InputError as error:
        assert str(path) in str(error) and "://u:p@" not in str(error)
        return
    for line in lines:
        assert "://u:p@" not in line.text
        if line.requirement:
            assert parse_line("", line.text).requirement == line.requirement


@SEEDED
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["toy", "Toy_Kit", "a.b"]),
            st.sampled_from(["", "[x,y]"]),
            st.sampled_from(["", "==1.0", ">=1,<2", " @ git+https://example.invalid/a@v1#egg=a"]),
            st.sampled_from(["", " ; os_name == 'posix'"]),
            st.lists(st.sampled_from(["sha256:aa", "sha256:bb"]), max_size=2),
            st.sampled_from([" ", " \\\n    ", "\t", "\n  "]),
            st.sampled_from(["\n", "  # why\n", "\n\n# -r other.txt\n", "\r\n"]),
        ),
        max_size=5,
    )
)
def test_no_layout_loses_a_requirement_or_a_hash(tmp_path_factory, rows):
    text, expected = "", []
    for *parts, hashes, gap, end in rows:
        text += "".join(parts) + "".join(f"{gap}--hash={each}" for each in hashes) + end
        expected.append((Requirement("".join(parts)), tuple(hashes)))
    path = tmp_path_factory.getbasetemp() / "laid-out.txt"
    path.write_text(text)
    assert [(line.requirement, line.hashes) for line in read_requirements([path])] == expected
