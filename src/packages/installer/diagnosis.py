"""Turns an installer's output into an error. That output may hold the index's address and its credentials, so a
message is put together from names and versions."""

import re

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
SIGNS_OF_NO_INDEX = {
    r"\b(401|403) (Client Error|Unauthorized|Forbidden)|error \(?40[13]\b": "it refused the credentials",
    r"\b(5\d\d|429) (Server Error|Client Error|error)|error \(?(5\d\d|429)\b": "it answered with an error",
    r"(?i)certificate|SSLError": "its certificate was not accepted",
    r"(?i)dns error|name resolution|Name or service not known": "its name was not found",
    r"(?i)timed out|timeout": "it did not answer in time",
    r"(?i)connection refused": "it refused the connection",
    r"(?i)network (was|connectivity is) disabled": "uv is set to work offline",
}


class Refusal(Exception):
    """Its arguments are the envelope's error_type, message and hint."""


def by_url(name: str) -> Refusal:
    message = f"the package {name} is required by a URL, but packages come only from the index"
    return Refusal("invalid_request", message, "choose a version of what needs it that has no such dependency")


def no_fitting_wheel(name: str, for_wasm: bool) -> Refusal:
    if for_wasm:
        message = f"the package {name} has no pure-Python wheel, which the wasm engine needs"
        return Refusal("invalid_request", message, "use --engine process")
    message = f"the package {name} has no wheel for this Python and this machine"
    return Refusal("invalid_request", message, "choose another version, or another interpreter with --python")


def only_source(name: str) -> Refusal:
    message = f"the package {name} has only a source archive, and building one would run its code on the host"
    return Refusal("invalid_request", message, "choose a version that has a wheel, or add a wheel to the index")


def not_found(name: str) -> Refusal:
    return Refusal("invalid_request", f"the index has no package named {name}", "check the spelling")


def no_version(requirement: str, hint: str = "choose another version") -> Refusal:
    return Refusal("invalid_request", f"the index has no version that fits {requirement}", hint)


def unreachable(output: str) -> Refusal:
    reason = next((f": {reason}" for sign, reason in SIGNS_OF_NO_INDEX.items() if re.search(sign, output)), "")
    hint = "check the network and the index in uv's or pip's settings; a set that is installed needs neither"
    return Refusal("unavailable", f"the package index could not be reached{reason}", hint)


def conflict(detail: str) -> Refusal:
    return Refusal("invalid_request", f"the packages cannot be resolved: {quote(detail)}", "change their versions")


def quote(text: str) -> str:
    """Without any word that could be an address or a part of one."""
    words = ["..." if re.search(r"[/@%]|\w:\S", word) else word for word in text.split()]
    return " ".join(words).encode("ascii", "ignore").decode().strip()[:350]


def uv_source_only(output: str) -> str | None:
    found = re.search(rf"(?:Wheels are required|Building source distributions) for `({NAME})`", output)
    return found[1] if found else None


def of_uv(output: str, for_wasm: bool) -> Refusal:
    text = " ".join(output.split())
    if found := re.search(rf"Package `({NAME})` (attempted to resolve via URL|was included as a URL)", text):
        return by_url(found[1])
    if re.search(r"Failed to fetch|error sending request|could not be queried|network (was|\w+ is) disabled", text):
        return unreachable(text)
    if name := uv_source_only(output):
        return only_source(name)
    if "No solution found" not in text:
        return Refusal("unavailable", f"uv failed: {quote(text[max(text.find('error:'), 0) :])}", "")
    if found := re.search(rf"({NAME})\S* (was|were) not found in the (package registry|provided package loc)", text):
        return not_found(found[1])
    if found := re.search(rf"({NAME})\S* ha(s|ve) no wheels with a matching", text):
        return no_fitting_wheel(found[1], for_wasm)
    if found := re.search(rf"there is no version of ({NAME}\S*)", text):
        return no_version(found[1].rstrip(","))
    return conflict(text[max(text.find("Because"), 0) :])


def spellings(name: str) -> str:
    return re.sub(r"[-_.]+", "[-_.]+", name)


def of_missing(requirement: str, versions: str, output: str, for_wasm: bool) -> Refusal:
    name = re.split(r"[^\w.-]", requirement)[0]
    pinned = re.search(r"==([\w.!+]+)$", requirement)
    if versions == "none" or pinned:
        stem = spellings(name) + "-" + (re.escape(pinned[1]) + r"(\.0)*" if pinned else r"\d[^/-]*")
        if re.search(rf"(?i)none of the wheel's tags.*/{stem}-", output):
            return no_fitting_wheel(name, for_wasm)
        if re.search(rf"(?i)No sources permitted.*/{stem}\.(tar|tgz|zip)", output):
            return only_source(name)
    if "require a different python version" in output and versions == "none":
        return no_fitting_wheel(name, False)
    if versions == "none":
        return not_found(name)
    hint = f"the latest with a wheel are {quote(', '.join(versions.split(', ')[-5:]))}"
    if for_wasm and re.search(rf"(?i)none of the wheel's tags.*/{spellings(name)}-\d", output):
        hint += "; for those that are not pure Python, use --engine process"
    return no_version(quote(requirement), hint)


def of_pip(output: str, for_wasm: bool) -> Refusal:
    if found := re.search(rf"^refused a URL for ({NAME})$", output, re.M):
        return by_url(found[1])
    # To pip, an index that does not answer is one that has no packages.
    faults = re.findall(r"Could not fetch URL (?!.*\b404 Client Error).*|.*ERROR: HTTP error.*|.*Max retries.*", output)
    if faults or "EOFError" in output:
        return unreachable("\n".join(faults) or "401 Unauthorized")
    if found := re.search(r"satisfies the requirement ([^\s;]+).*\(from versions: (.*)\)", output):
        return of_missing(found[1], found[2], output, for_wasm)
    if found := re.search(r"The conflict is caused by:\n((.+\n)+)", output):
        # So pip puts it when every version of a package needs another that has no wheel.
        for name in re.findall(rf"depends on ({NAME})", found[1]):
            if not re.search(rf"(?i)Found link .*/{spellings(name)}-\d", output):
                return of_missing(name, "none", output, for_wasm)
        return conflict("; ".join(line.strip() for line in found[1].splitlines()))
    if found := re.search(r"ERROR: (Package .* requires a different Python.*)", output):
        return conflict(found[1])
    last = re.findall(r"^ERROR: (?!Exception)(.*)", output, re.M) or output.strip().splitlines() or ["it was killed"]
    return Refusal("unavailable", f"pip failed: {quote(last[-1])}", "")
