"""Python gives the answers of a 64-bit build on Linux with glibc. Where the wasm guest cannot, it reports a gap."""

import json
import math
import os
import random
import subprocess
import sys

import pytest

from support import LIBEXEC, Caller, batch

pytestmark = pytest.mark.engines

IMPORTS = """
import array, bisect, collections, csv, datetime, decimal, errno, fractions, functools, gzip, io, itertools, locale
import math, os, pickle, random, re, struct, sys, time, zlib
def raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""
BIG = 2**63 - 1


def run_all(codes, engine=None, **fields):
    request = {"language": "python", "engine": engine or Caller.engine, **fields}
    return batch(*({"code": IMPORTS + code, **request} for code in codes))


def assert_answers(cases, **fields):
    """The last line of each case is an expression, whose repr is compared."""
    codes = ["{}\nrepr(({}))".format(*code.rpartition("\n")[::2]) for code in cases]
    answers = [envelope["result"] or envelope["error"] for envelope in run_all(codes, **fields)]
    assert dict(zip(cases, answers, strict=True)) == {code: repr(value) for code, value in cases.items()}


def assert_as_plain(code, python=sys.executable):
    """For grids. `answers` is a dictionary that the code makes."""
    script = f"{IMPORTS}{code}\nimport json\nprint(json.dumps(answers))"
    plain = subprocess.run(
        [python, "-c", script], env={"LANG": "C.UTF-8", "TZ": "UTC"}, capture_output=True, check=True
    )
    [envelope] = run_all([script])
    assert envelope["success"], envelope["error"]
    expected, answers = json.loads(plain.stdout), json.loads(envelope["stdout"])
    assert len(expected) > 20
    assert {key: (answers[key], value) for key, value in expected.items() if answers[key] != value} == {}


def test_sizes_and_counts_have_64_bits():
    assert_answers(
        {
            "sys.maxsize, min(sys.maxsize, 5 * 10**9)": (BIG, 5 * 10**9),
            "{len(range(10**10)) for _ in range(100)}, range(sys.maxsize).__len__()": ({10**10}, BIG),
            "class Long:\n    def __len__(self): return 10**12\nlen(Long())": 10**12,
            "raised(len, range(2**63))": "OverflowError: Python int too large to convert to C ssize_t",
            "random.seed(1)\nrandom.sample(range(10**9, 10**10), 2)": [4280387012, 2095513148],
            "bisect.bisect_left(range(10**18), 10**30, key=lambda n: n * n)": 10**15,
            "bisect.bisect(range(2**40), 2**35, lo=2**33, hi=2**39)": 2**35 + 1,
            "list(itertools.islice('abc', 1, sys.maxsize)), list(itertools.islice('abc', 0, None, 2**32))": (
                ["b", "c"],
                ["a"],
            ),
            "str(itertools.repeat(0, 2**32 + 1)), next(itertools.count(sys.maxsize))": ("repeat(0, 4294967297)", BIG),
            "list(enumerate('a', 2**40))": [(2**40, "a")],
            "d = collections.deque('abc', 2**32 + 1)\nd.rotate(10**10)\n''.join(d), d.copy().maxlen": (
                "cab",
                2**32 + 1,
            ),
            "functools.lru_cache(sys.maxsize)(abs).cache_info().maxsize": BIG,
            "csv.field_size_limit(sys.maxsize)\ncsv.field_size_limit(), next(csv.reader(['a,b']))": (BIG, ["a", "b"]),
            "gzip.decompress(gzip.compress(b'a')), gzip.open(io.BytesIO(gzip.compress(b'a'))).read()": (b"a", b"a"),
            "zlib.decompressobj().decompress(zlib.compress(b'a'), sys.maxsize)": b"a",
            "re.compile('a').findall('aa', 0, sys.maxsize), re.sub('a', 'b', 'aa', count=2**32 + 1)": (
                ["a", "a"],
                "bb",
            ),
            "'a b c'.split(' ', 2**32 + 1), 'aa'.replace('a', 'b', 2**32), 'abc'[-(2**40) : 2**40]": (
                ["a", "b", "c"],
                "bb",
                "abc",
            ),
            "a = [1]\na.insert(sys.maxsize, 2)\na, raised(lambda: a[2**32])": (
                [1, 2],
                "IndexError: list index out of range",
            ),
            "io.BytesIO(b'ab').read(2**32 + 1), io.StringIO('ab').readline(sys.maxsize)": (b"ab", "ab"),
            "open('a', 'w').write('ab')\nos.read(os.open('a', 0), 10**9), open('a').read(10**9), open('a', 'rb').read(10**9)": (
                b"ab",
                "ab",
                b"ab",
            ),
            "raised(datetime.date, 2**40, 1, 1)": "OverflowError: signed integer is greater than maximum",
            "raised(list, map(math.log, range(-(2**40), 0)))": "ValueError: math domain error",
        }
    )


def test_native_formats_have_64_bits():
    assert_answers(
        {
            "[struct.calcsize(code) for code in ('l', 'L', 'n', 'N', 'P', 'bl', '=l', '<L')]": [8] * 5 + [16, 4, 4],
            "struct.unpack('lLnNP', struct.pack('lLnNP', -(2**40), 2**63, -1, 2**41, 2**42))": (
                -(2**40),
                2**63,
                -1,
                2**41,
                2**42,
            ),
            "raised(struct.pack, '<l', 2**31)": "error: 'l' format requires -2147483648 <= number <= 2147483647",
            "a = array.array('l', [-(2**40)])\na.itemsize, pickle.loads(pickle.dumps(a))[0]": (8, -(2**40)),
            "array.array('L', [2**64 - 1]).tobytes()": b"\xff" * 8,
            "raised(array.array, 'i', [2**31])": "OverflowError: signed integer is greater than maximum",
            "m = memoryview(bytearray(8)).cast('n')\nm[0] = 2**40\n[m.cast('B').cast(c)[0] for c in 'lLNP']": [2**40]
            * 4,
            "str(pickle.loads(pickle.dumps(decimal.Context(prec=2**40))))[:27]": "Context(prec=1099511627776,",
            "decimal.MAX_PREC, str(decimal.Decimal('1e9999999999'))": (10**18 - 1, "1E+9999999999"),
        }
    )


def test_hashes_have_64_bits():
    assert_answers(
        {
            "sys.hash_info[:3]": (64, 2**61 - 1, 314159),
            "hash(2**40), hash(2**61), hash(-(10**30))": (2**40, 1, hash(-(10**30))),
            "hash(0.5), hash(fractions.Fraction(1, 2)), hash(decimal.Decimal('0.5'))": (2**60,) * 3,
            "hash((1, 2)), hash(frozenset([1, 2])), hash(1.5j)": (hash((1, 2)), hash(frozenset([1, 2])), hash(1.5j)),
            "class Key:\n    def __hash__(self): return 2**62\nhash(Key())": 2**62,
            "list({(x, x << 33) for x in range(20)})": list({(x, x << 33) for x in range(20)}),
            "random.seed(0.1)\nrandom.random()": random.Random(0.1).random(),
        }
    )


def test_errors_and_open_flags_have_linuxs_numbers():
    assert_answers(
        {
            "raised(open, 'missing')": "FileNotFoundError: [Errno 2] No such file or directory: 'missing'",
            "raised(os.mkdir, '.')": "FileExistsError: [Errno 17] File exists: '.'",
            "os.path.exists(''), raised(os.listdir, '')[:12], raised(os.chdir, '')[:12]": (
                False,
                *["FileNotFound"] * 2,
            ),
            "raised(os.close, 99)": "OSError: [Errno 9] Bad file descriptor",
            "[type(OSError(n, '')).__name__ for n in (2, 13, 44)]": ["FileNotFoundError", "PermissionError", "OSError"],
            "errno.ENOSPC, errno.errorcode[39], errno.EWOULDBLOCK": (28, "ENOTEMPTY", 11),
            "os.strerror(5), os.strerror(999)": ("Input/output error", "Unknown error 999"),
            "os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_APPEND": (0, 1, 2, 64, 1024),
            "os.write(os.open('a', 65), b'x')\nos.read(os.open('a', 0), 9)": b"x",
            "seen = []\nopen('a', 'a+', opener=lambda p, f: seen.append(f) or os.open(p, f)).close()\nseen": [
                0o2002102
            ],
        }
    )


def test_clocks_have_linuxs_numbers_and_cpu_time_leaves_out_sleep():
    assert_answers(
        {
            "time.CLOCK_MONOTONIC, time.clock_gettime(0) > 1e9 > time.clock_gettime(1)": (1, True),
            "raised(time.clock_gettime, 99)": "OSError: [Errno 22] Invalid argument",
            "start = time.process_time()\ntime.sleep(0.3)\ntime.process_time() - start < 0.2": True,
        }
    )


def test_strftime_is_glibcs():
    assert_as_plain("""
import string
moments = [time.gmtime(t) for t in (0, 1709654827, 1735603199, 1609502400, -31014985972)] + [(2024, 1, 1, 0, 0, 0, 0, 1, -1)]
answers = {
    pattern: [time.strftime(pattern, moment) for moment in moments]
    for flags in ("", "-", "_", "0", "^", "#", "1", "6", "-6", "_12", "030", "^#", "E", "O", "_5O")
    for pattern in ["%" + flags + letter for letter in [*string.ascii_letters, "%", "+", ":z", ""]]
}""")


@pytest.mark.skipif(
    not os.path.exists("/usr/share/zoneinfo/Asia/Tokyo"), reason="the host has no zones to compare with"
)
def test_local_time_is_glibcs():
    assert_as_plain("""
answers = {}
for zone in (
    "Asia/Tokyo", ":America/New_York", "Europe/London", "Australia/Lord_Howe", "Asia/Kolkata", "America/Sao_Paulo", "UTC",
    "", "UTC+9", "JST-9", "<+0330>-3:30", "CET-1CEST,M3.5.0,M10.5.0/3", "Nowhere/Land", "x",
):
    os.environ["TZ"] = zone
    time.tzset()
    answers[zone] = [time.tzname, time.timezone, time.altzone, time.daylight]
    for t in (86400, 1e9, 1710053999, 1710054000, 1730611800, 1730615400, 1720000000, 4118000000):
        local = time.localtime(t)
        aware = datetime.datetime.fromtimestamp(t).astimezone()
        answers[f"{zone} {t}"] = [*local, time.strftime("%z %Z %s", local), time.mktime(local), str(aware), aware.fold]
    for day in ((2024, 3, 10, 2, 30), (2024, 3, 31, 1, 30), (2024, 7, 1, 0, 0), (2024, 11, 3, 1, 30), (2023, 14, 32, 25, 0)):
        answers[f"{zone} {day}"] = [time.mktime((*day, 0, 0, 0, is_dst)) for is_dst in (0, -1, 1, -1)]
""")


def test_tz_is_taken_from_the_environment_and_lasts_one_run():
    code = "time.localtime(0).tm_hour, time.tzname[0], str(datetime.datetime.fromtimestamp(0))"
    request = {"code": f"{IMPORTS}list(({code}))", "engine": Caller.engine}
    tokyo, after = batch(request | {"env_variables": ["TZ=Asia/Tokyo"]}, request)
    assert tokyo["result"] == [9, "JST", "1970-01-01 09:00:00"]
    assert after["result"] == [0, "UTC", "1970-01-01 00:00:00"]


def test_a_task_has_only_the_zone_that_it_asks_for():
    code = """
from cloche import task
@task(env_variables=["TZ"])
def asks(): return time.localtime(0).tm_hour
@task()
def plain(): return time.localtime(0).tm_hour
[time.localtime(0).tm_hour, asks()["result"], plain()["result"]]"""
    [envelope] = run_all([code], env_variables=["TZ=Asia/Tokyo"])
    assert envelope["result"] == [9, 9, 0], envelope["error"]


def test_only_locales_that_exist_are_accepted():
    assert_answers(
        {
            "raised(locale.setlocale, locale.LC_ALL, 'xx_YY.UTF-8')": "Error: unsupported locale setting",
            "locale.getencoding(), locale.setlocale(locale.LC_TIME)": ("UTF-8", "C"),
            "locale.setlocale(locale.LC_ALL, ''), locale.setlocale(locale.LC_ALL, 'POSIX')": ("C.UTF-8", "C"),
            "was = locale.setlocale(locale.LC_ALL)\nlocale.setlocale(locale.LC_ALL, 'C')\n"
            "locale.setlocale(locale.LC_ALL, was)[:30]": "LC_CTYPE=C.UTF-8;LC_NUMERIC=C;",
        }
    )


@pytest.mark.engines("wasm")
def test_recursion_through_c_follows_the_recursion_limit():
    define = "sys.setrecursionlimit(10**6)\nf = functools.cache(lambda n: n and f(n - 1) + 1)\n"
    assert_answers({define + "f(20_000), raised(f, 10**6)[:14]": (20_000, "RecursionError")})


@pytest.mark.engines("wasm")
def test_sizes_of_objects_and_sums_are_those_of_the_native_build():
    code = """
class Plain: pass
class Slotted: __slots__ = ("a", "b")
items = [None, True, 0, 2**100, 1.5, 1j, "", "abc", "é" * 2, "€" * 2, b"ab", bytearray(9), (), (1, 2), [], list(range(99))]
items += [{}, {"a": 1}, dict.fromkeys(range(999)), set(), set(range(99)), range(9), object(), Plain(), Slotted()]
items += [(n * n for n in range(9)), [n for n in range(99)]]
answers = {f"{index} {type(item)}": [sys.getsizeof(item), item.__sizeof__()] for index, item in enumerate(items)}
answers["sums"] = [sum([10**10] + [0.1] * 99), sum([0.1, 10**10] + [0.1] * 99)]
"""
    assert_as_plain(code, LIBEXEC / "cpython/bin/python3")


@pytest.mark.engines("wasm")
def test_fma_keeps_the_sign_of_a_product_that_underflows():
    assert_answers({"math.fma(1e-300, -1e-300, 0.0), math.fma(0.0, -1.0, 0.0)": (-0.0, 0.0)})


GAPS = {
    "f = io.BytesIO()\nf.seek(2**40)": (2**40, "32 bits"),
    "try:\n    n = len('' * 2**40)\nexcept OverflowError:\n    n = -1\nn": (0, "32 bits"),
    "sys.getsizeof(collections.deque())": (760, "64-bit size"),
}


@pytest.mark.engines("wasm")
def test_what_is_left_of_32_bits_is_a_gap():
    for (answer, words), stayed, moved in zip(GAPS.values(), run_all(GAPS), run_all(GAPS, "auto"), strict=True):
        assert words in stayed["error"]["message"]
        assert (moved["result"], moved["execution"]["engine"]) == (answer, "process")


@pytest.mark.engines("wasm")
def test_a_file_name_that_is_not_utf8_moves_the_run():
    [envelope] = run_all([r"open(b'/tmp/\xff', 'w').write('a')"], "auto")
    assert (envelope["result"], envelope["execution"]["engine"]) == (1, "process")


def test_maths_functions_give_glibcs_last_digit():
    """Correct rounding, which newer versions of glibc have too, differs from these for under one argument in a hundred."""
    names = ("sin", "cos", "tan", "asin", "acos", "atan")
    code = f"""
numbers = [n / 1000 for n in range(-999, 1000)]
rows = [[getattr(math, name)(x if name[0] == "a" else 9 * x) for x in numbers] for name in {names}]
rows += [[math.atan2(x, y) for x, y in zip(numbers, numbers[700:] + numbers)], [abs(x + 0.7j) for x in numbers]]
"""
    plain = {"math": math}
    exec(code, plain)
    [envelope] = run_all([code + "rows"])
    for row, expected in zip(envelope["result"], plain["rows"], strict=True):
        assert row == pytest.approx(expected, rel=3e-16, abs=0)
        assert sum(one != other for one, other in zip(row, expected, strict=True)) < 20
