"""The manual's links lead somewhere, and the paths that it and the code name exist."""

import re

from support.launch import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# The changelog names files that are gone.
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]
CODE_FOLDERS = [
    *("base", "arch", "shard", "comm", "text", "kernels", "kv", "model", "engine", "serve"),
    *("dit", "calibrate", "perf", "launcher", "cmake", "scripts", "slurm", "tests", ".ci"),
]
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
SPAN = re.compile(r"`[^`]+`")
TOPS = "|".join(map(re.escape, [*CODE_FOLDERS, "docs"]))
SOURCE_PATH = re.compile(rf"(?<![\w./$-])(?:{TOPS})/[\w./*-]*")
DEFINITION = re.compile(r"^\w[^(\n]*?(\w+)\(", re.MULTILINE)
DOCS_PATH = re.compile(r"\bdocs/[\w./-]+\.(?:md|svg|in)\b(?:#[\w-]+)?")


def anchors(page):
    """Those that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def links(page):
    prose = SPAN.sub("", FENCED.sub("", page.read_text()))
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose) if "://" not in link]


def broken_links(page):
    return [link for link in links(page) if not leads_somewhere(link, page)]


def missing_paths(page):
    """A path may have a `*`. A part in capitals, such as TARGET, stands for any name."""
    text = page.read_text()
    code = " ".join([*FENCED.findall(text), *SPAN.findall(FENCED.sub("", text))])
    return [
        path
        for path in SOURCE_PATH.findall(code)
        if not any(ROOT.glob(re.sub(r"\b[A-Z]{2,}\b", "*", path).rstrip("./")))
    ]


def faults(find, files):
    return {str(file.relative_to(ROOT)): found for file in files if (found := find(file))}


def test_every_link_leads_to_a_file_and_a_heading():
    assert faults(broken_links, PAGES) == {}


def test_every_source_path_in_the_manual_exists():
    assert faults(missing_paths, MANUAL) == {}


def test_every_page_that_the_code_names_exists():
    files = [file for folder in CODE_FOLDERS for file in (ROOT / folder).rglob("*")]
    named = {
        file: DOCS_PATH.findall(file.read_text(errors="replace"))
        for file in [*files, ROOT / "CMakeLists.txt"]
        if file.is_file() and file.suffix != ".pyc" and "fixtures" not in file.parts
    }
    assert sum(map(len, named.values())) > 20

    def missing(file):
        return [path for path in named[file] if not leads_somewhere(path, ROOT / "README.md")]

    assert faults(missing, named) == {}


def test_every_function_that_the_walk_names_exists():
    files = [
        file for name in CODE_FOLDERS if name != "tests" for file in ROOT.glob(f"{name}/**/*.c")
    ]
    defined = {name for file in files for name in DEFINITION.findall(file.read_text())}
    named = set(re.findall(r"`(\w+)\(\)`", (ROOT / "docs/internals/request.md").read_text()))
    assert "engine_step" in named and named - defined == set()


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_planted_faults_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `--top` flag\n"
        "[a](#the---top-flag) [b](page.md) [c](gone.md) [d](page.md#comment) `[e](code)`\n"
        "`tests/fuzz/cases/TARGET/` `base/*.h` `base/gone.c`\n"
        "```sh\n# comment\nscripts/test && scripts/gone\n```\n"
    )
    assert broken_links(page) == ["gone.md", "page.md#comment"]
    assert missing_paths(page) == ["scripts/gone", "base/gone.c"]
