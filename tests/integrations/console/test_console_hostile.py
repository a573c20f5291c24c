"""What a guest or an agent wrote runs nothing, and makes no request. Each test's own site would be the one asked."""

import re

import pytest
from playwright.sync_api import expect
from scene import parked, plan, shopper

from authority import pay


@pytest.fixture
def markup(site):
    yield f'"><img src={site.url} onerror=alert(1)>'
    assert site.visits == []


def stays_text(console, place, markup, times):
    expect(place).to_contain_text(markup)
    assert place.text_content().count(markup) >= times
    expect(console.page.locator("img, iframe, body script")).to_have_count(0)


def test_in_output(console, markup):
    start = f"import cloche, os, sys\nm = {markup!r}\n"
    prints = "print(m, '\\u202e'); print(m, file=sys.stderr); cloche.display(m); cloche.display(m, 'text/markdown')\n"
    console.run_python(start + prints + "[{m: m}]")
    stays_text(console, console.output, markup, 6)
    expect(console.output.locator("mark")).to_have_text("\\u202e")

    console.run_python(start + "{'id': m, 'nodes': {m: {'id': m, 'type': m, 'inputs': {m: m}}}}")
    stays_text(console, console.output, markup[:10], 3)

    console.run_python(start + "raise type(m, (Exception,), {})(m)", "task error")
    stays_text(console, console.output, markup, 2)
    stays_text(console, console.editor, markup, 2)


def test_in_names_code_and_arguments(console, markup):
    agent = shopper(console.server).child(name=markup)
    code = f"""
from cloche import task
m = {markup!r}
@task(name=m)
def inner():
    call_tool(m)
inner()
{pay("6")[:-1]}, **{{m: m}})"""
    with parked(agent, code):
        console.open_row("Approvals")
        stays_text(console, console.detail, markup, 3)
        console.open_row("Runs")
        stays_text(console, console.group("Refusals"), markup, 1)
        stays_text(console, console.detail, markup, 3)
    console.visit(
        "approvals",
        plan(
            agent,
            f"#{markup}",
            input=markup,
            args=[markup],
            files={"<img src=x>": markup},
            env_variables=[f"A={markup}"],
        ),
    )
    stays_text(console, console.group("Code"), markup, 1)
    stays_text(console, console.detail, markup, 6)
    console.open_row("Tokens", "onerror")
    stays_text(console, console.detail, markup, 2)


def test_html_and_svg_have_no_scripts_and_no_network(console, site):
    at = site.url
    html = f"""<p id=shown style="color: rgb(1, 2, 3)">shown</p>
<script>alert(1); fetch("{at}")</script><script src={at}></script><img src={at} onerror=alert(2)><img srcset="{at} 1x">
<link rel=preconnect href={at}><link rel=stylesheet href={at}><meta http-equiv=refresh content="0;url={at}">
<style>@import "{at}";</style><div style="background: url({at})">a</div><iframe src={at}></iframe><object data={at}></object>
<a id=away href={at} target=_top ping={at}>away</a><form action={at}><button id=send>send</button></form><video poster={at} src={at}></video>
<svg><image href={at} /><a href="javascript:alert(3)"><text y=20>b</text></a></svg><table background={at}><td>c</table>"""
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="alert(4)"><script>alert(5)</script><image href="{at}"/></svg>'
    console.run_python(
        f"import cloche\ncloche.display({html!r}, 'text/html')\ncloche.display({svg!r}, 'image/svg+xml')"
    )
    frame = console.output.frame_locator("iframe")
    expect(frame.locator("#shown")).to_have_css("color", "rgb(1, 2, 3)")
    expect(console.output.get_by_role("img")).to_have_js_property("naturalWidth", 9)
    frame.locator("#away").click()
    frame.locator("#send").click()
    expect(frame.locator("body").locator("script, link, meta, iframe, object, [href], [src]")).to_have_count(0)
    reach = "() => { try { return parent.sessionStorage.length } catch (error) { return [origin, error.name] } }"
    assert frame.locator("#shown").evaluate(reach) == ["null", "SecurityError"]
    # Chromium reports a handler as it parses it, before the frame has taken it out.
    console.faults[:] = [fault for fault in console.faults if not re.search("inline event handler|src-attr", fault)]
    assert site.visits == []


def test_an_address_cannot_steer_a_call(console):
    console.visit("tokens", "../session")
    expect(console.detail).to_contain_text("Choose a token")
    console.visit("approvals", "0123")
    expect(console.alert).to_be_visible()
    expect(console.button("Deny")).to_have_count(0)
