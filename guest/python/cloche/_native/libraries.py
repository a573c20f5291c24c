"""Warms a template with the libraries that its code imports. Their first use loads much more than their import."""

import contextlib
import gc
import io
import os
import sys
import warnings

from cloche import _lazy, _values

# Each line runs by itself, and may fail: the library may be missing, or of another version.
_EXERCISES = {
    "asyncio": """
        import asyncio, concurrent.futures.thread, cloche._awaiting
        asyncio.run(asyncio.sleep(0))
    """,
    "numpy": """
        import numpy as np, numpy.random, numpy.linalg, numpy.fft, numpy.ma
        a = np.random.default_rng(0).random((300, 300))
        a @ a, a.astype("f4") @ a.astype("f4"), np.linalg.inv(a)  # OpenBLAS hangs if it cannot get its buffers later
        b = np.arange(6).reshape(2, 3)
        repr(b), str(b / 2), b.mean(), b.std(), np.median(b), np.unique(b), np.percentile(b, 50), encode([b, b.sum()])
    """,
    "pandas": """
        import pandas as pd, io
        d = pd.DataFrame({"k": list("abab"), "n": [1, 2, 3, 4], "x": [0.5, None, 1.5, 2.0]})
        d.groupby("k").n.sum().to_dict()
        d.groupby("k")["x"].mean(), d.groupby("n").size(), d.groupby("k").sum()
        d.groupby(["k", "n"]).agg({"x": ["min", "max", "count"]}).reset_index()
        d.groupby("k", as_index=False).agg(t=("n", "sum")), d.groupby("k").x.transform("mean")
        str(d), str(d.n), d.describe(), d.to_dict("records"), d.to_json(), encode([d, d.n])
        pd.read_csv(io.StringIO(d.to_csv(index=False))), pd.DataFrame([{"a": 1}]), pd.DataFrame([[1, 2]])
        d[d.n > 1].sort_values("x").head(), d.loc[0, "n"], d.iloc[1:], d.fillna(0), d.dropna(), d.drop_duplicates()
        d.merge(d, on="k"), pd.concat([d, d]), d.pivot_table(index="k", values="n"), d.assign(y=d.n * d.x)
        d.k.value_counts(), d.k.str.upper(), d.n.apply(str), d.n.astype(float).round(1), d.x.rolling(2).mean()
        pd.to_datetime(pd.Series(["2020-01-02"])).dt.year, pd.date_range("2020-01-01", periods=2)
    """,
    "matplotlib": """
        import matplotlib.pyplot as plt, io
        f, x = plt.subplots(); x.plot([1, 2], label="a"); x.bar(["a"], [1]); x.scatter([1], [1]); x.legend()
        f.savefig(io.BytesIO(), format="png", bbox_inches="tight")
        plt.close("all")
    """,
    "scipy": """
        import scipy.linalg, scipy.optimize, scipy.stats, scipy.integrate, scipy.interpolate, numpy as np
        scipy.linalg.inv(np.eye(300) + 1), scipy.linalg.blas.dgemm(1, np.eye(300), np.eye(300))  # its own OpenBLAS
    """,
    "sklearn": """
        import sklearn.linear_model, sklearn.model_selection, sklearn.metrics, sklearn.preprocessing
        import sklearn.ensemble, sklearn.cluster, sklearn.datasets
        sklearn.linear_model.LinearRegression().fit([[0], [1]], [0, 1]).predict([[2]])
    """,
    "PIL": """
        import PIL.Image, PIL.ImageDraw, PIL.ImageFilter, PIL.ImageFont, io
        PIL.Image.new("RGB", (2, 2)).save(io.BytesIO(), "PNG")
    """,
    "sympy": """
        import sympy
        s = sympy.Symbol("s"); str(sympy.solve(s**2 - 1)), sympy.simplify(sympy.diff(sympy.sin(s) * s)), sympy.latex(s)
    """,
    "seaborn": "import seaborn",
    "requests": """
        import requests, netrc
        requests.Session().prepare_request(requests.Request("GET", "http://localhost/"))
    """,
    "httpx": """
        import httpx
        httpx.Client().build_request("GET", "http://localhost/")
    """,
    # The parts of the standard library that generated code imports most.
    "stdlib": """
        import bisect, collections, copy, csv, dataclasses, datetime, decimal, enum, fractions, functools, hashlib
        import heapq, itertools, json, math, operator, pathlib, random, re, statistics, string, textwrap, typing
    """,
}

_NEEDS = {
    "pandas": ["numpy"],
    "matplotlib": ["numpy"],
    "scipy": ["numpy"],
    "sklearn": ["numpy", "scipy"],
    "seaborn": ["numpy", "pandas", "matplotlib"],
}


def _exercise(name: str, count: int | None = None) -> None:
    namespace = {"encode": _values.encode}
    for line in _EXERCISES[name].strip().splitlines()[:count]:
        with contextlib.suppress(Exception):
            if line.lstrip().startswith("import"):
                exec(line.strip(), namespace)  # the filters that a library adds as it is imported must stay
            else:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    exec(line.strip(), namespace)


def touch() -> None:
    """In a fork: go down the commonest path again."""
    if "pandas" in sys.modules:
        _exercise("pandas", 3)


def _may_have_files() -> bool:
    """Beside the standard streams, the zygote's socket and this listing."""
    try:
        return len(os.listdir("/proc/self/fd")) > 5
    except OSError:
        return True


def _tidy() -> None:
    """Leave no thread and no open file: a guest has other descriptors under the same numbers."""
    with contextlib.suppress(KeyError, AttributeError):
        sys.modules["matplotlib.font_manager"]._get_font.cache_clear()
    gc.collect()
    for item in gc.get_objects() if _may_have_files() else ():
        if type(item) is io.FileIO and not item.closed and item.fileno() > 2:
            item.close()
    # Neither is imported just for this, since threading slows each fork.
    if threading := sys.modules.get("threading"):
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                thread.join(1)
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile).update(tempdir=None, _name_sequence=None)


def warm(names: list[str]) -> None:
    wanted = {*names, *(needed for name in names for needed in _NEEDS.get(name, ()))}
    environment = dict(os.environ)
    with contextlib.ExitStack() as cleanup:
        if "matplotlib" in wanted:
            # It lists the fonts in a file there. A guest has the list in memory, and does not see the folder.
            import shutil
            import tempfile

            with contextlib.suppress(OSError):
                os.environ["MPLCONFIGDIR"] = tempfile.mkdtemp()
                cleanup.callback(shutil.rmtree, os.environ["MPLCONFIGDIR"], ignore_errors=True)
        for name in _EXERCISES:
            if name in wanted:
                _exercise(name)
    os.environ.pop("MPLCONFIGDIR", None)
    os.environ.update(environment)
    # Beside a library, these cost next to nothing.
    for name in ("_errors", "_blake2", "binascii", "select"):
        getattr(_lazy, name)
    _tidy()
