"""An operator at the console: a tab of Chromium that has a virtual authenticator, and is watched for any leak."""

import contextlib

from playwright.sync_api import expect

from authority import ask_json
from support import ROOT

WIDE = {"width": 1280, "height": 860}
NARROW = {"width": 375, "height": 720}
AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}
REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) =>
    console.error(`Content Security Policy: ${event.violatedDirective} ${event.blockedURI}`), true)"""


class Console:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.url = server.address.replace("127.0.0.1", "localhost")
        self.faults = []
        self.requests = []
        page.context.add_init_script(REPORT_VIOLATIONS)
        page.context.on("request", self.note_request)
        page.on("console", self.note_message)
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("dialog", lambda dialog: (self.faults.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
        page.on("popup", lambda popup: self.faults.append(f"a popup: {popup.url}"))
        self.devtools = page.context.new_cdp_session(page)
        self.devtools.send("WebAuthn.enable")
        self.authenticator = self.devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})

    def note_request(self, request):
        self.requests.append(request.url)
        ours = (f"{self.url}/console/", f"{self.server.address}/console/", "data:", "blob:")
        if not request.url.startswith(ours):
            self.faults.append(f"a request for {request.url}")

    def note_message(self, message):
        # A refusal by the supervisor is logged too, and is no fault.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def authenticate(self, command, **settings):
        return self.devtools.send(f"WebAuthn.{command}", self.authenticator | settings)

    def link(self):
        return ask_json("console", "--url", self.url)["link"]

    def call(self, method, path, secret=None):
        """The status of a call in this tab's session that the page knows nothing of."""
        headers = {"Authorization": f"Bearer {secret or self.secret()}"}
        return self.page.request.fetch(f"{self.url}/console/api/{path}", method=method, headers=headers).status

    def secret(self):
        return self.page.evaluate("sessionStorage.getItem('cloche-session')")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def group(self, name):
        return self.page.get_by_role("group", name=name, exact=True)

    def enter(self):
        self.page.goto(self.link())
        self.button("Enrol a passkey").click()
        expect(self.button("Run")).to_be_visible()

    def visit(self, *parts):
        self.page.goto(f"{self.url}/console/#/{'/'.join(parts)}")

    def open_row(self, view, text=""):
        self.page.get_by_role("navigation").get_by_role("link", name=view).click()
        self.page.locator(".row", has_text=text).first.click()

    @property
    def editor(self):
        return self.page.locator(".cm-content")

    @property
    def status(self):
        return self.page.locator(".results").get_by_role("status")

    @property
    def output(self):
        return self.page.get_by_role("region", name="Output", exact=True)

    @property
    def alert(self):
        return self.page.get_by_role("alert").first

    @property
    def detail(self):
        return self.page.locator(".detail")

    def choose(self, example):
        self.page.get_by_label("Example").select_option(label=example)

    def run_in(self, place):
        self.page.get_by_role("radio", name=place).check()

    def write(self, code):
        self.editor.focus()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(code)

    def run(self, outcome="success"):
        self.button("Run").click()
        expect(self.status.locator(".state:not(.live)")).to_be_visible()
        assert self.status.locator(".state").inner_text() == outcome, self.output.inner_text()[:2000]

    def run_python(self, code, outcome="success"):
        """On the supervisor, where it starts soonest."""
        self.run_in("On the supervisor")
        self.choose("A blank page")
        self.write(code)
        self.run(outcome)

    def flaws(self):
        """What axe-core finds, and whether anything makes the page scroll sideways."""
        if not self.page.evaluate("'axe' in window"):
            self.devtools.send(
                "Runtime.evaluate", {"expression": (ROOT / "node_modules/axe-core/axe.min.js").read_text()}
            )
        found = self.page.evaluate("axe.run({iframes: false, preload: false, resultTypes: ['violations']})")[
            "violations"
        ]
        spills = "[document.documentElement, ...document.querySelectorAll('.detail, .outcome')].some(e => e.scrollWidth > e.clientWidth)"
        flaws = [(flaw["id"], flaw["nodes"][0]["html"], flaw["nodes"][0]["failureSummary"]) for flaw in found]
        return flaws + ["it scrolls sideways"] * self.page.evaluate(spills)


@contextlib.contextmanager
def operating(browser, server, **options):
    with browser.new_context(**{"viewport": WIDE, "locale": "en-GB"} | options) as context:
        console = Console(context.new_page(), server)
        yield console
        assert console.faults == []
