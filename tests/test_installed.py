"""Each package is installed and used where the checkout, the build's cache and the build's libraries cannot be seen."""

import base64
import csv
import ctypes
import email
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from support import LIBEXEC, ROOT, cloche

PYTHON = os.path.realpath(sys.executable)
PATIENCE = 600
# Compressing would take most of these tests' time.
STORED = {"CLOCHE_COMPRESSION": "0"}
ENGINES = [("wasm", "python"), ("wasm", "typescript"), ("process", "python"), ("process", "shell")]
ENGINES += [("process", "javascript")] if (LIBEXEC / "deno").exists() else []
SIX_SEVENS = {"python": "print(6 * 7)", "shell": "echo $((6 * 7))"}


def output(*command, env=None, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, env=os.environ | (env or {}), **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def built():
    """Makes the packages as `make dist` does, and finds one by a pattern."""

    def find(pattern):
        (found,) = Path(folder).glob(pattern)
        return found

    with tempfile.TemporaryDirectory() as folder:
        output(sys.executable, "-m", "tools.ship", "dist", folder, cwd=ROOT, env=STORED)
        yield find


def make(*words):
    """With what `make test` has built, as it is."""
    return subprocess.run(
        ["make", "-s", "-C", ROOT, "--assume-old=all", *words], capture_output=True, text=True, timeout=PATIENCE
    )


class Elsewhere:
    """A folder, and a view of this machine as one on which Cloche was never built."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "empty").touch()
        cache = Path(re.search(r'YYJSON "(.*)/yyjson-', (ROOT / "build/dependencies.cmake").read_text())[1])
        self.hidden = [ROOT, cache.resolve()]
        libraries = re.findall(r"=> (\S+/lib(?:sodium|seccomp|sqlite3)\.so\S*)", output("/sbin/ldconfig", "-p"))
        self.view = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent", "--chdir", folder, "--clearenv"]
        self.view += [word for path in self.hidden for word in ("--tmpfs", path)]
        for path in set(map(os.path.realpath, libraries)):
            self.view += ["--ro-bind", folder / "empty", path]

    def command(self, *words, **variables):
        path = f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"
        variables = {"HOME": self.folder, "PATH": path, "LANG": "C.UTF-8", **variables}
        return [*self.view, *(word for pair in variables.items() for word in ("--setenv", *pair)), *words]

    def output(self, *words, **variables):
        return output(*self.command(*words, **variables))

    def check_command(self, command, *flags):
        for engine, language in ENGINES:
            code = SIX_SEVENS.get(language, "console.log(6 * 7)")
            assert self.output(command, "run", "--engine", engine, "--lang", language, *flags, "-c", code) == "42\n"


@pytest.fixture(scope="module")
def elsewhere():
    # Its name would break whatever took a path for a pattern, or for several words.
    with tempfile.TemporaryDirectory(prefix="cloche [a] ") as folder:
        os.chmod(folder, 0o755)
        yield Elsewhere(Path(folder))


@pytest.fixture(scope="module")
def venv(elsewhere, built):
    folder = elsewhere.folder / "venv"
    elsewhere.output(PYTHON, "-m", "venv", folder)
    elsewhere.output(folder / "bin/python", "-m", "pip", "install", "--no-index", shutil.copy(built("*.whl"), folder))
    return folder


@pytest.fixture(scope="module")
def unpacked(elsewhere, built):
    output("tar", "-xf", built("*.tar.gz"), "-C", elsewhere.folder)
    return elsewhere.folder / built("*.tar.gz").name.removesuffix(".tar.gz")


def first_example(language, name):
    block = re.search(rf"^```{language}\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    return block[1] if block else (ROOT / "examples" / name).read_text()


def as_built(*command, **variables):
    """What an example prints with the SDK in the build tree. A failed run's result would show as nothing."""
    said = output(*command, env=variables)
    assert said.strip()
    assert not re.search(r"\b(None|null|undefined)\b", said)
    return said


def check_python_example(elsewhere, python, **variables):
    example = first_example("python", "sdk.py")
    expected = as_built(PYTHON, "-c", example, PYTHONPATH=str(ROOT / "build/sdk/python"))
    assert elsewhere.output(python, "-c", example, **variables) == expected


def test_the_build_is_out_of_reach(elsewhere):
    assert elsewhere.output("find", *elsewhere.hidden, "-mindepth", "1") == ""
    for library in ("libsodium.so", "libseccomp.so", "libsqlite3.so"):
        ctypes.CDLL(library)
        command = elsewhere.command(PYTHON, "-c", f"import ctypes; ctypes.CDLL({library!r})")
        assert b"too short" in subprocess.run(command, capture_output=True, timeout=PATIENCE).stderr


def test_the_wheel_says_what_it_holds(built):
    with zipfile.ZipFile(built("*.whl")) as wheel:
        name, version, tag = built("*.whl").stem.split("-", 2)
        info = f"{name}-{version}.dist-info"
        *rows, last = csv.reader(wheel.read(f"{info}/RECORD").decode().splitlines())
        assert [row[0] for row in [*rows, last]] == wheel.namelist()
        for path, digest, size in rows:
            contents = wheel.read(path)
            found = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).decode().rstrip("=")
            assert (digest, int(size)) == (f"sha256={found}", len(contents))
        assert cloche("--version").stdout.decode() == f"{name} {version}\n"
        assert re.fullmatch(rf"cp310-abi3-manylinux_2_34_{platform.machine()}", tag)
        assert email.message_from_bytes(wheel.read(f"{info}/WHEEL"))["Tag"] == tag
        assert email.message_from_bytes(wheel.read(f"{info}/METADATA"))["Requires-Python"] == ">=3.10"
        assert "cloche/py.typed" in wheel.namelist()
        assert not [path for path in wheel.namelist() if path.endswith(".pyc")]
        assert b".debug_info" not in wheel.read("cloche/_bundle/lib/libcloche.so.0")
        assert b"PYTHON SOFTWARE FOUNDATION" in wheel.read(f"{info}/licenses/THIRD-PARTY-LICENSES.txt").upper()


def test_the_wheel_has_its_extras(elsewhere, venv):
    code = """import importlib.metadata, json
found = importlib.metadata.distribution("cloche")
points = [[point.group, point.name, point.value] for point in found.entry_points]
print(json.dumps([found.metadata.get_all("Provides-Extra"), found.requires, points]))"""
    extras, requirements, points = json.loads(elsewhere.output(venv / "bin/python", "-c", code))
    assert extras == ["deepagents", "inspect", "openai-agents", "ray", "smolagents", "typecheck"]
    assert points == [["inspect_ai", "cloche", "cloche.inspect_ai"]]
    for extra, requirement in zip(extras, requirements, strict=True):
        assert re.fullmatch(rf'({extra}[\w-]*|ty)>=[\d.]+; extra == "{extra}"', requirement)


def test_the_command_uses_its_environments_python_with_a_plain_path(elsewhere, venv):
    code = "import sys; print(sys.prefix)"
    assert elsewhere.output(venv / "bin/cloche", "run", "--engine", "process", "-c", code) == f"{venv}\n"
    arguments = {"name": "execute_code", "arguments": {"code": f"import subprocess; {code}"}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments})
    answer = elsewhere.output("sh", "-c", 'printf "%s\\n" "$1" | "$0" mcp', venv / "bin/cloche", call)
    assert json.loads(json.loads(answer)["result"]["content"][0]["text"])["stdout"] == f"{venv}\n"


@pytest.mark.parametrize("module", ["deepagents", "inspect_ai", "openai_agents", "smolagents"])
def test_an_adapter_without_its_framework_says_what_to_install(elsewhere, venv, module):
    code = f"try: import cloche.{module}\nexcept ImportError as error: print(error)"
    assert elsewhere.output(venv / "bin/python", "-c", code).endswith(f"--upgrade {module.replace('_', '-')}\n")


def test_the_wheel_runs_the_example(elsewhere, venv):
    check_python_example(elsewhere, venv / "bin/python")


@pytest.mark.parametrize("name", ["wasm", "process"])
def test_the_wheel_runs_code(elsewhere, venv, name):
    # The environment's own `cloche` is the SDK, which the sandbox must not take for its own.
    code = (
        f"import cloche; print(cloche.run('import cloche; cloche.input * 7', input=6, engine={name!r}).check().result)"
    )
    assert elsewhere.output(venv / "bin/python", "-c", code, PATH=f"{venv}/bin:/usr/bin") == "42\n"


def test_the_wheel_gives_the_command(elsewhere, venv):
    (elsewhere.folder / "linked").symlink_to(venv / "bin/cloche")
    elsewhere.check_command(elsewhere.folder / "linked")
    assert (venv / "bin/cloche").read_bytes().startswith(b"\x7fELF")
    assert elsewhere.output(venv / "bin/python", "-m", "cloche", "run", "-c", "6 * 7") == "42\n"


def test_a_command_that_is_copied_from_its_package_says_so(venv, tmp_path):
    done = subprocess.run([shutil.copy(venv / "bin/cloche", tmp_path)], capture_output=True, timeout=PATIENCE)
    assert done.returncode == 125
    assert b"hint: link to it" in done.stderr


def test_pip_builds_the_checkout(elsewhere):
    target = elsewhere.folder / "target"
    output(sys.executable, "-m", "pip", "install", "--no-index", "--target", target, ".", cwd=ROOT, env=STORED)
    elsewhere.check_command(target / "bin/cloche")
    check_python_example(elsewhere, PYTHON, PYTHONPATH=target)


def test_another_system_gets_the_pure_parts_from_the_sdist(elsewhere, tmp_path):
    hook = "import sys; from tools.ship import backend; sys.platform = 'darwin'; print(backend.{}(sys.argv[1]))"
    sdist = output(sys.executable, "-c", hook.format("build_sdist"), tmp_path, cwd=ROOT).strip()
    output("tar", "-xf", sdist)
    source = tmp_path / sdist.removesuffix(".tar.gz")
    wheel = output(sys.executable, "-c", hook.format("build_wheel"), tmp_path, cwd=source).strip()
    assert wheel.endswith("-py3-none-any.whl")
    assert not (source / "build").exists()
    output(sys.executable, "-m", "pip", "install", "--no-index", "--target", "pure", wheel)
    assert not Path("pure/cloche/_bundle").exists()
    found = elsewhere.output(PYTHON, "-c", "import cloche; print(cloche.__file__)", PYTHONPATH=tmp_path / "pure")
    assert found == f"{tmp_path}/pure/cloche/__init__.py\n"


def test_the_npm_package(elsewhere, built):
    (elsewhere.folder / "package.json").write_text("{}")
    elsewhere.output("npm", "install", "--offline", "--ignore-scripts", shutil.copy(built("*.tgz"), elsewhere.folder))
    Path("node_modules").mkdir()
    Path("node_modules/cloche").symlink_to(ROOT / "build/sdk/typescript")
    example = ["node", "--input-type=module", "-e", first_example("js", "sdk.mjs")]
    assert elsewhere.output(*example) == as_built(*example)
    for name in ("wasm", "process"):
        code = f"import {{ run }} from 'cloche'; console.log((await run('6 * 7', {{ engine: '{name}' }})).result)"
        assert elsewhere.output("node", "--input-type=module", "-e", code) == "42\n"
    elsewhere.check_command(elsewhere.folder / "node_modules/.bin/cloche")


def test_the_archive(elsewhere, built, unpacked):
    elsewhere.check_command(unpacked / "bin/cloche")
    with tarfile.open(built("*.tar.gz")) as archive:
        assert len({(entry.uid, entry.gid, entry.uname, entry.mtime) for entry in archive}) == 1


def test_the_archive_has_its_own_sqlite(elsewhere, unpacked):
    run_id = json.loads(elsewhere.output(unpacked / "bin/cloche", "run", "-c", "1", "--json"))["execution"]["run_id"]
    assert run_id in elsewhere.output(unpacked / "bin/cloche", "log", run_id, "--json")


def test_the_libraries_export_only_their_own_names(unpacked):
    def names(path):
        return set(output("llvm-nm-19", "--dynamic", "--defined-only", "-j", unpacked / path).split())

    header = (ROOT / "include/cloche.h").read_text()
    assert names("lib/libcloche.so.0") == set(
        re.findall(r"^CLOCHE_(?:API|ANSWER)[^;]*?(cloche_\w+)\(", header, re.MULTILINE)
    )
    for language in ["python"] + ["deno"] * (LIBEXEC / "deno").exists():
        exported = names(f"libexec/cloche/{language}/libcloche-template.so")
        assert {name.partition("_")[0] for name in exported} == {"cloche"}


def check_c_program(elsewhere, prefix):
    shutil.copy(ROOT / "examples/embed.c", elsewhere.folder)
    build = 'eval clang-19 embed.c -o embed "$(pkg-config --cflags --libs cloche)"'
    elsewhere.output("sh", "-c", build, PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    assert "[libcloche.so.0]" in output("llvm-readelf-19", "--dynamic", elsewhere.folder / "embed")
    assert json.loads(elsewhere.output("./embed", LD_LIBRARY_PATH=prefix / "lib"))["result"] == 42


def test_a_c_program_builds_against_the_archive(elsewhere, unpacked):
    check_c_program(elsewhere, unpacked)


def test_make_install_and_uninstall(elsewhere):
    prefix, stage = elsewhere.folder / "prefix", elsewhere.folder / "stage"
    staged = Path(f"{stage}{prefix}")
    (staged / "libexec/cloche").mkdir(parents=True)
    (staged / "libexec/cloche/older").touch()
    assert make("install", f"PREFIX={prefix}", f"DESTDIR={stage}").stderr == ""
    assert not prefix.exists()
    assert not (staged / "libexec/cloche/older").exists()

    staged.rename(prefix)
    elsewhere.check_command(prefix / "bin/cloche")
    check_c_program(elsewhere, prefix)

    (prefix / "bin/another").touch()
    assert make("uninstall", f"PREFIX={prefix}").stderr == ""
    assert [path.name for path in prefix.rglob("*") if not path.is_dir()] == ["another"]


def test_a_relative_prefix_is_refused():
    done = make("install", "PREFIX=here")
    assert done.returncode
    assert "not an absolute path" in done.stderr


def flags_by_verb():
    verbs = re.findall(r"^  (\w+)  ", cloche("--help").stdout.decode(), re.MULTILINE)
    assert "run" in verbs
    return {verb: re.findall(r"^  (--[\w-]+)", cloche(verb, "--help").stdout.decode(), re.MULTILINE) for verb in verbs}


def test_the_man_page_has_every_flag(unpacked):
    done = subprocess.run(
        ["man", "--warnings", "-l", unpacked / "share/man/man1/cloche.1"],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.stderr == ""
    for verb, flags in flags_by_verb().items():
        section = done.stdout.partition(f"\nCLOCHE {verb.upper()}\n")[2].partition("\nCLOCHE ")[0]
        assert re.findall(r"^ {7}(--[\w-]+)", section, re.MULTILINE) == flags


# Each prints what its shell offers for a line, given the file of completions and the line.
COMPLETERS = {
    "bash": (
        "share/bash-completion/completions/cloche",
        """source "$1"; read -ra COMP_WORDS <<<"$2"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _cloche; printf '%s\\n' "${COMPREPLY[@]}" """,
    ),
    "fish": ("share/fish/vendor_completions.d/cloche.fish", "source $argv[1]; complete -C $argv[2] | cut -f 1"),
    # zsh completes only at a terminal.
    "zsh": (
        "share/zsh/site-functions/_cloche",
        """zmodload zsh/zpty; export FOLDER=${1:h}; touch offered; zpty inner zsh -f
        zpty -w inner 'fpath=($FOLDER $fpath); autoload compinit; compinit -u -D; comppostfuncs=(finish)'
        zpty -w inner 'compadd() { [[ " $* " == *" -"[ADO]" "* ]] || { local -a all; builtin compadd -O all "$@"
            print -l -- $all >>offered }; builtin compadd "$@" }; finish() { print FINI""SHED }'
        zpty -w -n inner "$2"$'\\t'; zpty -r inner seen '*FINISHED*'; zpty -d inner; cat offered; rm offered""",
    ),
}


@pytest.mark.parametrize("shell", COMPLETERS)
def test_completions(unpacked, shell):
    def offered(line):
        path, script = COMPLETERS[shell]
        words = [shell, "-c", script, *([] if shell == "fish" else [shell]), unpacked / path, line]
        return set(output(*words, env={"HOME": os.getcwd(), "PATH": f"{unpacked}/bin:/usr/bin:/bin"}).split())

    assert offered("cloche do") == {"doctor"}
    assert offered("cloche run --lang j") == {"javascript"}
    assert offered("cloche run --engine p") == {"process"}
    for verb, flags in flags_by_verb().items():
        assert offered(f"cloche {verb} --") == {*flags, "--help"}


@pytest.mark.parametrize("guest", ["python", "javascript"])
def test_the_guests_ask_only_for_a_baseline_processor(unpacked, guest):
    """Wasmtime records each of Cranelift's flags in the file, and loads it wherever those that are set are met."""
    code = (unpacked / f"libexec/cloche/{guest}.cwasm").read_bytes()
    flags = dict(re.findall(rb"has_(\w+)\x02([\0\1])", code))
    assert flags.keys() & {b"avx2", b"lse"}
    assert {name.decode() for name in flags if flags[name] == b"\1"} <= {"sse3", "ssse3", "sse41", "sse42", "popcnt"}
