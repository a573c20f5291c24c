import re

from support import ROOT, cloche


def test_each_promise_names_a_test_that_exists():
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.*") if path.suffix in (".py", ".c"))
    tests = set(re.findall(r"(?:^def |^TEST\()(\w+)", sources, re.MULTILINE))
    rows = re.findall(
        r"^\| (?!promise|---).*\| (.*) \|$",
        (ROOT / "docs/threat-model.md").read_text().partition("## Promises")[2],
        re.MULTILINE,
    )
    assert len(rows) > 20
    for row in rows:
        named = re.findall(r"`(\w+)`", row)
        assert named
        assert set(named) <= tests


def test_the_reference_has_every_flag():
    reference = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    verbs = re.findall(r"^  (\w+)  ", cloche("--help").stdout.decode(), re.MULTILINE)
    assert len(verbs) > 8
    shown = b"".join(cloche(verb, "--help").stdout for verb in verbs).decode()
    flags = re.findall(r"^  (--?[\w-]+)", shown, re.MULTILINE)
    assert [flag for flag in flags if not re.search(f"[` ]{flag}\\b", reference)] == []


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
