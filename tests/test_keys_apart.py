"""The code that is in the process that holds the keys and the ledger, by its symbols."""

import functools
import re
import subprocess

import pytest

from support import LIBEXEC, PATIENCE, ROOT

KEY_HOLDERS = ["bin/cloche", "lib/libcloche.so"]
# For each kind of code: how its names begin, and the helper that has it, which shows that they would be seen.
KEPT_APART = {
    "an HTTP parser": (r"llhttp_|http_parser_|evhttp_|message_parse$", "cloche-gateway"),
    "TLS": (r"SSL_|TLS_|X509_|curl_|gnutls_", "cloche-egress"),
    "a decompressor": (r"inflate|gz[a-z]+$|uncompress|ZSTD_|Brotli|lzma_|BZ2_|LZ4", "cloche-egress"),
    "a multipart parser": (r"multipart_", "cloche-gateway"),
}


@functools.cache
def symbols(path):
    """All that it defines, hidden or not, and all that it imports."""
    return subprocess.check_output(["llvm-nm-19", "-j", path], text=True, timeout=PATIENCE).split()


@pytest.mark.parametrize("kind", KEPT_APART)
@pytest.mark.parametrize("program", KEY_HOLDERS)
def test_what_holds_the_keys_links_no_parser_of_hostile_bytes(program, kind):
    pattern, helper = KEPT_APART[kind]
    names = symbols(ROOT / "build" / program)
    assert "json_parse" in names
    assert [name for name in names if re.match(pattern, name)] == []
    assert any(re.match(pattern, name) for name in symbols(LIBEXEC / helper))
