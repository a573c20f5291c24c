"""Installers and git, each with a private registry whose token the sandbox never has."""

import subprocess
from pathlib import Path

import pytest
import registries
from internet import FILES_NAME, NAME


@pytest.mark.parametrize("installer", ["python3 -m pip", "uv pip", 'env -i PATH="$PATH" HOME="$HOME" uv pip'])
def test_python_packages(internet, shell, installer):
    internet.files = registries.python_index()
    shown = shell(f"""cd; {installer} install -q --target here --index-url "https://agent:$KEY@{NAME}/simple" greeter
        cd here; python3 -c 'import greeter; print(greeter.HELLO)'""")
    assert shown == "hello from a wheel\n"
    assert f"GET {FILES_NAME}/open/words-1.0-py3-none-any.whl" in internet.visits


def test_npm_with_a_scoped_package(internet, shell):
    """The name has an encoded slash, which a rule with a path must let through."""
    internet.files = registries.npm_registry()
    Path("policy.toml").write_text(internet.policy().replace(f'"{NAME}"', f'"GET https://{NAME}/npm/"', 1))
    shown = shell(f"""cd; echo '//{NAME}/npm/:_authToken=${{KEY}}' > .npmrc
        npm install --silent --registry https://{NAME}/npm/ @acme/greeter
        node -p 'require("@acme/greeter").hello'""")
    assert shown.startswith("hello from a tarball\n")
    assert f"GET {NAME}/npm/@acme%2fgreeter" in internet.visits


def test_go_modules(internet, shell):
    """The go command is a static program, with Go's own resolver, TLS and HTTP."""
    internet.files = registries.go_proxy()
    root = subprocess.check_output(["go", "env", "GOROOT"], text=True).strip()
    shown = shell(
        f"""cd; export GOROOT=/go GOPROXY="https://agent:$KEY@{NAME}/go" GONOSUMDB=example.com
        /go/bin/go mod download example.com/greeter@v1.0.0; cat go/pkg/mod/example.com/greeter@v1.0.0/greeter.go""",
        *["--mount", f"{root}::/go"],
    )
    assert shown == "package greeter // hello from a module\n"


def test_git_clones_and_pushes(internet, shell):
    """The push is large enough for git to send it in chunks."""
    bare = internet.folder / "project.git"
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", bare], check=True)
    shown = shell(f"""cd; git clone -q "https://agent:$KEY@{NAME}/git/project.git" first 2>/dev/null; cd first
        head -c 3000000 /dev/urandom > noise; git add noise
        git -c user.name=Agent -c user.email=agent@example.com commit -qm 'Add noise'; git push -q origin HEAD:main
        git clone -q "{internet.urls[1].replace("//", "//agent:$KEY@")}/git/project.git" ../second
        cmp noise ../second/noise; git rev-parse HEAD""")
    assert shown == subprocess.check_output(["git", "-C", bare, "rev-parse", "main"], text=True)
