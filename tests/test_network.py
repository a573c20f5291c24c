import json

import pytest

from sites import Site, make_tls
from support import cloche, error, only, result, run

pytestmark = pytest.mark.engines

WEB = "import json, os, urllib.request as web\n"
GET = {"python": WEB + "json.load(web.urlopen(URL))", "js": "(await fetch(URL)).json()"}


def get(language, url):
    return GET[language].replace("URL", repr(url))


def test_urllib_works_as_usual(site):
    code = f"""{WEB}import http.client, urllib.error
seen = json.load(web.urlopen(web.Request("{site.url}/a?b=c", iter([b"x", b"y"]), {{"X-One": "1"}}, method="PUT")))
try: web.urlopen("{site.url}/none")
except urllib.error.HTTPError as e: missing = [e.code, e.reason, e.headers["content-type"]]
try: web.urlopen("{site.url}/hang", timeout=0.05)
except TimeoutError: late = True
direct = http.client.HTTPConnection("{site.host}"); direct.request("HEAD", "/")
[seen["method"], seen["path"], seen["body"], seen["headers"]["x-one"], missing, late, direct.getresponse().status,
 web.urlopen("{site.url}/redirect?to=/b").url, len(web.urlopen("{site.url}/plain?count=99999").read())]"""
    assert result(code, allowed_hosts=[site.host]) == [
        "PUT",
        "/a?b=c",
        "xy",
        "1",
        [404, "Not Found", "application/json"],
        True,
        200,
        f"{site.url}/b",
        99999,
    ]


def test_fetch_works_as_usual(site):
    code = f"""const r = await fetch("{site.url}/redirect?to=/b&status=307", {{ method: "post", body: new URLSearchParams({{ a: "é" }}) }});
const seen = await r.json(), lost = await (await fetch("{site.url}/redirect?to=/b", {{ method: "POST", body: "x" }})).json();
[r.ok, r.redirected, r.url, r.headers.get("Content-Type"), seen.method, seen.body, lost.method, lost.body,
 (await fetch("{site.url}/redirect?to=/b", {{ redirect: "manual" }})).status,
 await fetch("{site.url}/hang", {{ signal: AbortSignal.timeout(20) }}).catch((e) => e.name),
 await fetch("{site.url}/redirect").catch((e) => e.name)]"""
    expected = [
        True,
        True,
        f"{site.url}/b",
        "application/json",
        "POST",
        "a=%C3%A9",
        "GET",
        "",
        302,
        "TimeoutError",
        "TypeError",
    ]
    assert result(code, "js", allowed_hosts=[site.host], requests_per_second=1000) == expected


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("js", "(await Promise.all([1, 2, 3].map(() => fetch(URL)))).map((r) => r.status)"),
        (
            "python",
            WEB
            + "import asyncio\nawait asyncio.gather(*[asyncio.to_thread(lambda: web.urlopen(URL).status) for _ in 'abc'])",
        ),
    ],
)
def test_requests_overlap(site, language, code):
    assert result(code.replace("URL", repr(f"{site.url}/meet")), language, allowed_hosts=[site.host]) == [200] * 3


@pytest.mark.parametrize("language", GET)
def test_https_is_verified(tmp_path, monkeypatch, language):
    with Site(make_tls()) as site:
        named = f"localhost:{site.server_port}"
        assert "certificate" in error(get(language, f"https://{named}/"), language, allowed_hosts=[named])["message"]
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (
            "127.0.0.1" in error(get(language, f"https://{site.host}/"), language, allowed_hosts=[site.host])["message"]
        )
        assert site.visits == []
        assert result(get(language, f"https://{named}/a"), language, allowed_hosts=[named])["path"] == "/a"


@pytest.mark.parametrize("language", GET)
@pytest.mark.parametrize(
    "url", ["http://OTHER/", "http://SITE/redirect?to=http://OTHER/", "http://SITE/redirect?to=//OTHER/"]
)
def test_a_host_that_is_not_listed_is_never_reached(site, other, language, url):
    envelope = run(
        get(language, url.replace("SITE", site.host).replace("OTHER", other.host)), language, allowed_hosts=[site.host]
    )
    assert (envelope["error"]["error_type"], other.visits) == ("denied", [])
    assert f"--allow-host {other.host}" in envelope["error"]["hint"]
    assert len(envelope["execution"]["denials"]) == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
def test_the_connected_address_is_checked(site, host):
    assert error(get("python", f"http://{host}:{site.server_port}/"), allowed_hosts=["*"])["error_type"] == "denied"
    assert site.visits == []


def test_no_other_scheme_and_no_proxy(site, other, monkeypatch, engine):
    monkeypatch.setenv("http_proxy", other.url)
    failure = error(get("js", f"{site.url}/redirect?to=file:///etc/hostname"), "js", allowed_hosts=[site.host])
    assert failure["error_type"] == ("denied" if engine == "wasm" else "task_error")  # Deno refuses it by itself
    assert (len(site.visits), other.visits) == (1, [])


def test_a_method_and_a_path_are_held(site):
    code = f"""const tries = [["/v1/a"], ["/v1/a", "POST"], ["/v2"], ["/v1/..%2fv2"], ["/v10"]];
Promise.all(tries.map(([path, method]) => fetch("{site.url}" + path, {{ method, headers: {{ Host: "b.test", "X-HTTP-Method-Override": "DELETE" }} }}).then((r) => r.status, (e) => e.name)))"""
    assert result(code, "js", allowed_hosts=[f"GET {site.url}/v1"]) == [200, *["Denied"] * 4]
    assert [(visit["headers"]["host"], "x-http-method-override" in visit["headers"]) for visit in site.visits] == [
        (site.host, False)
    ]


def test_a_header_cannot_be_split(site):
    code = f"from cloche import _calls as c; c.call(c.head('http', method='GET', url='{site.url}/', headers=[['A', 'b\\r\\nC: d']]))"
    assert "cannot have" in error(code, allowed_hosts=[site.host])["message"]
    assert site.visits == []


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", WEB + "web.urlopen(web.Request(URL, headers=HEADERS)).status"),
        ("js", "(await fetch(URL, { headers: HEADERS })).status"),
    ],
)
def test_credentials_do_not_cross_origins(site, other, language, code):
    code = code.replace("HEADERS", json.dumps({"Authorization": "a", "Cookie": "b", "X-Plain": "c"}))
    assert (
        result(
            code.replace("URL", repr(f"{site.url}/redirect?to=/redirect?to={other.url}/")),
            language,
            allowed_hosts=[site.host, other.host],
        )
        == 200
    )
    assert site.visits[1]["headers"]["authorization"] == "a"
    assert other.visits[0]["headers"].keys() & {"authorization", "cookie", "x-plain"} == {"x-plain"}


@pytest.mark.parametrize(
    ("limit", "path", "body", "hint", "visits"),
    [
        ({"max_requests": 2}, "/", 0, "--max-requests", 2),
        ({"max_sent": "25KB"}, "/", 10_000, "--max-sent", 2),
        ({"max_received": "250KB"}, "/plain?count=100000", 0, "--max-received", 3),
        only("wasm", {"max_received": "250KB"}, "/bytes?count=100000", 0, "--max-received", 3),
    ],
)
def test_an_allowed_host_cannot_be_flooded_or_vacuumed(site, limit, path, body, hint, visits):
    failure = error(
        f"{WEB}for _ in range(9): web.urlopen('{site.url}{path}', bytes({body})).read()",
        allowed_hosts=[site.host],
        **limit,
    )
    assert (failure["error_type"], len(site.visits)) == ("denied", visits)
    assert hint in failure["hint"]


def test_too_fast_waits(site):
    code = f"await Promise.all([1, 2, 3, 4].map(() => fetch('{site.url}'))); 1"
    assert run(code, "js", allowed_hosts=[site.host], requests_per_second=5)["execution"]["duration_ms"] >= 590


def test_a_request_is_recorded_and_only_a_get_is_retried(site):
    for data, retries in (("None", 2), ("b'x'", 0)):
        execution = run(
            f"{WEB}web.urlopen('{site.url}/a?key=s', {data}); 1 / 0", allowed_hosts=[site.host], max_retries=2
        )["execution"]
        assert execution["retries"] == retries
        assert [(call["url"], call["status"]) for call in execution["host_requests"]] == [(f"{site.url}/a", 200)] * (
            retries + 1
        )


@pytest.mark.parametrize("language", GET)
def test_a_timeout_ends_a_request_that_hangs(site, language):
    assert (
        error(get(language, f"{site.url}/hang"), language, allowed_hosts=[site.host], timeout="300ms")["error_type"]
        == "timeout"
    )


KEY = 'k3y/9"f1'


@pytest.fixture
def policy(site, other, monkeypatch):
    monkeypatch.setenv("REAL", KEY)
    return f'allowed_hosts = ["{site.host}", "{other.host}"]\nsecrets.KEY = {{ from_env = "REAL", hosts = ["{site.host}"], header = "X-Key" }}'


def test_a_secret_is_sent_but_never_seen(site, policy):
    code = f"""{WEB}key = os.environ["KEY"]
echo = web.urlopen(web.Request("{site.url}/?" + key, key.encode(), {{"X-Key": "a " + key, "Authorization": key}})).read()
[key, [*echo]]"""
    placeholder, echo = result(code, policy=policy)
    (visit,) = site.visits
    assert visit["headers"]["x-key"] == f"a {KEY}"
    assert [visit["headers"]["authorization"], visit["body"], visit["path"][2:]] == [placeholder] * 3
    assert json.loads(bytes(echo))["headers"]["x-key"] == f"a {placeholder}"


def test_a_secret_goes_to_its_own_hosts_only(site, other, policy):
    code = "(await fetch(URL, { headers: { 'X-Key': process.env.KEY } })).status"
    assert error(code.replace("URL", repr(other.url)), "js", policy=policy)["error_type"] == "denied"
    assert result(code.replace("URL", repr(f"{site.url}/redirect?to={other.url}")), "js", policy=policy) == 200
    assert ["x-key" in visit["headers"] for visit in other.visits] == [False]
    assert "REAL" in error("1", policy=policy, env_variables=["REAL"])["message"]


def test_a_task_cannot_use_a_secret_that_it_did_not_ask_for(site, policy):
    code = f"""{WEB}from cloche import task
key = os.environ["KEY"]
def use(): return web.urlopen(web.Request("{site.url}", headers={{"X-Key": key}})).status
[task("a", allowed_hosts=["{site.host}"])(use)().error.error_type, task("b", allowed_hosts=["{site.host}"], env_variables=["KEY"])(use)().result]"""
    assert result(code, policy=policy) == ["denied", 200]


def test_a_secret_is_scrubbed_from_envelopes_and_the_log(policy):
    envelope = run(
        "import cloche; k = cloche.input; print(k); cloche.display(k); raise ValueError(k)", input=KEY, policy=policy
    )
    assert "k3y" not in json.dumps(envelope)
    assert result("import cloche; {cloche.input: 1}", input=KEY, policy=policy) == {"cloche-secret-KEY-placeholder": 1}
    assert b"placeholder" in cloche("log", "--json").stdout
    assert b"k3y" not in cloche("log", "--json").stdout


@pytest.mark.parametrize(
    ("content_type", "meta", "encoding"),
    [
        ("text/html; charset=ISO-8859-1", "", "cp1252"),
        ("text/html", "<meta charset='shift_jis'>", "shift_jis"),
        ("text/html", "", "utf-16"),
    ],
)
def test_fetch_url(site, other, content_type, meta, encoding):
    word = "日本" if encoding == "shift_jis" else "é€"
    page = f"""{meta}<title>A\n{word}</title><meta property="og:description" content="D"><style>p {{}}</style>
<p>one <b>{word}</b></p><script>hidden()</script><a href="/b#c">two</a><a href="{other.url}/">three</a><a href="javascript:x()"></a>"""
    site.pages["/a"] = (content_type, (page + f"<p>{word}</p>" * 9000).encode(encoding))
    record, refused = result(
        f"[call_tool('fetch_url', url=u) for u in ('{site.url}/a', '{other.url}')]", allowed_hosts=[site.host]
    )
    assert record.startswith(
        f"STATUS: 200\nURL: {site.url}/a\nTITLE: A {word}\nDESCRIPTION: D\nLINKS:\n  - {site.url}/b\nBODY:\none {word}\ntwothree\n"
    )
    assert 8000 < len(record.encode()) <= 8192
    assert (refused[:6], refused.count("\n"), other.visits) == ("ERROR:", 0, [])


def test_a_kept_connection_is_checked_again(site):
    code = f"await fetch('{site.url}/ok/a'); fetch('{site.url}/admin', {{ method: 'POST' }})"
    assert error(code, "js", allowed_hosts=["*", f"GET {site.url}/ok/"])["error_type"] == "denied"
    assert len(site.visits) == 1


@pytest.mark.parametrize("method", ["POST", "DELETE"])
def test_a_request_with_an_effect_is_not_sent_again_when_its_connection_dies(site, method):
    code = f"await fetch('{site.url}/a'); await fetch('{site.url}/drop', {{ method: '{method}' }})"
    failure = error(code, "js", allowed_hosts=[site.host])
    assert [visit["path"] for visit in site.visits] == ["/a", "/drop"]
    assert "may have acted" in failure["message"]


def test_a_secret_in_a_redirect_is_scrubbed_before_it_is_cut(site, other, policy):
    address = f"{site.url}/redirect?to={other.url}/{'x' * 193}"
    envelope = run(
        f"(await fetch('{address}' + encodeURIComponent(cloche.input))).status", "js", input=KEY, policy=policy
    )
    assert envelope["result"] == 200
    assert "k3y" not in json.dumps([envelope, other.visits])


def test_a_flood_of_calls_cannot_hide_a_real_request(site):
    code = f"for (let i = 0; i < 3000; i++) await fetch('{site.url}/no').catch(() => 0); (await fetch('{site.url}/pay')).ok"
    *_, real, rest = run(code, "js", allowed_hosts=[f"{site.url}/pay"])["execution"]["host_requests"]
    assert (real["url"], rest["kind"]) == (f"{site.url}/pay", "more")
