"""Writes changes as a patch that `git apply` takes. It runs in a sandbox, since the files are a guest's.

Each line of its input has a path, the old and new modes, and the old and new contents: the modes in octal, 0 for none,
and the rest in base64. With the argument `brief`, it is for a person: it has whole modes, shows whatever is
mostly text, and only names any other file.
"""

import base64
import difflib
import hashlib
import io
import stat
import sys
import zlib
from collections.abc import Iterator
from typing import NamedTuple

BINARY_LINE = 52


class File(NamedTuple):
    mode: int
    contents: bytes
    is_brief: bool = False

    @property
    def git_mode(self) -> str:
        if self.is_brief:
            return f"{self.mode:o}"
        return "120000" if stat.S_ISLNK(self.mode) else "100755" if self.mode & stat.S_IXUSR else "100644"

    @property
    def name(self) -> str:
        return hashlib.sha1(b"blob %d\0%s" % (len(self.contents), self.contents)).hexdigest() if self.mode else "0" * 40

    def lines(self) -> list[str] | None:
        """None unless it is text."""
        if self.is_brief:
            odd = self.contents.count(0) + self.contents.decode(errors="replace").count("\ufffd")
            text = self.contents.decode(errors="backslashreplace").replace("\0", "\\x00")
            is_shown = odd <= max(len(self.contents) // 10, 64) or text.startswith("#!")
            return io.StringIO(text, newline="\n").readlines() if is_shown else None
        try:
            return None if b"\0" in self.contents else io.StringIO(self.contents.decode(), newline="\n").readlines()
        except UnicodeDecodeError:
            return None


def quoted(path: bytes) -> str:
    plain = "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in path)
    return f'"{plain}"' if "\\" in plain or " " in plain else plain


def literal(contents: bytes) -> Iterator[str]:
    packed = zlib.compress(contents, 1)
    yield f"literal {len(contents)}\n"
    for start in range(0, len(packed), BINARY_LINE):
        piece = packed[start : start + BINARY_LINE]
        length = chr(len(piece) + (ord("A") - 1 if len(piece) <= 26 else ord("a") - 27))
        yield f"{length}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"


def patch(path: bytes, old: File, new: File, is_brief: bool) -> Iterator[str]:
    before, after = quoted(b"a/" + path), quoted(b"b/" + path)
    if old == new or (old.mode and new.mode and (old.git_mode, old.contents) == (new.git_mode, new.contents)):
        return
    yield f"diff --git {before} {after}\n"
    if not old.mode or not new.mode:
        yield f"{'new' if new.mode else 'deleted'} file mode {(new if new.mode else old).git_mode}\n"
    elif old.git_mode != new.git_mode:
        yield f"old mode {old.git_mode}\nnew mode {new.git_mode}\n"
    if old.name == new.name:
        return
    yield f"index {old.name}..{new.name}{' ' + new.git_mode if old.mode == new.mode else ''}\n"
    names = before if old.mode else "/dev/null", after if new.mode else "/dev/null"
    old_lines, new_lines = old.lines(), new.lines()
    if old_lines is not None and new_lines is not None:
        for line in difflib.unified_diff(old_lines, new_lines, *names):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
    elif is_brief:
        yield "Binary files {} and {} differ\n".format(*names)
    else:
        yield "GIT binary patch\n"
        yield from literal(new.contents)


def main() -> None:
    is_brief = "brief" in sys.argv
    for line in sys.stdin:
        path, old_mode, new_mode, *contents = line.rstrip("\n").split(" ")
        old, new = (
            File(int(mode, 8), base64.b64decode(text), is_brief)
            for mode, text in zip((old_mode, new_mode), contents, strict=True)
        )
        nothing = File(0, b"", is_brief)
        # git takes a file that becomes a link for a removal and an addition.
        is_other_kind = old.mode and new.mode and stat.S_ISLNK(old.mode) != stat.S_ISLNK(new.mode)
        for pair in [(old, nothing), (nothing, new)] if is_other_kind else [(old, new)]:
            sys.stdout.buffer.write("".join(patch(base64.b64decode(path), *pair, is_brief)).encode())


if __name__ == "__main__":
    main()
