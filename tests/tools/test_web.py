"""Every name is answered by a fake resolver, with a loopback address; other addresses meet only a pure function."""

import asyncio
import datetime
import gzip
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mdagent.adapters.tools import web
from mdagent.adapters.tools.web import is_public, web_fetch_tool
from mdagent.ports.errors import ToolError
from mdagent.ports.tools import Need
from support.tool_context import Session

HTML = {"Content-Type": "text/html"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append(self.headers["Host"].partition(":")[0] + self.path)
        status, headers, body = self.server.pages[self.path]
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body) if body is not None else self.rfile.read()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    names = []

    def resolve(host, port, *_, **__):
        names.append(host.decode() if isinstance(host, bytes) else host)
        if names[-1] == "unknown.test":
            raise socket.gaierror("no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port or 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return names


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.visits = {"/": (200, {}, b"home")}, []
        server.url = f"http://docs.test:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def session():
    return Session({"fetch": web_fetch_tool(allow_private=True)})


async def test_a_page_becomes_markdown(session, site):
    page = """<html><head><meta charset="latin-1"><title>Guide</title><script>track()</script></head>
        <body><nav>Menu</nav><h2>Café</h2><p>See <a href="more">my_page</a>.</p><pre>x = 1</pre></body></html>"""
    site.pages["/a/b"] = 200, HTML, page.encode("latin-1")
    expected = f"# Guide\n\n## Café\n\nSee [my_page]({site.url}/a/more).\n\n```\nx = 1\n```"
    assert await session.fetch(url=f"{site.url}/a/b") == expected


async def test_a_page_nested_past_all_reason_still_gives_its_text(session, site):
    site.pages["/"] = 200, HTML, b"<div>" * 1500 + b"deep"
    assert await session.fetch(url=site.url) == "deep"


async def test_each_host_is_asked_about_before_it_is_looked_up(session, site, lookups):
    site.pages["/one"] = 302, {"Location": "/two"}, b""
    site.pages["/two"] = 301, {"Location": site.url.replace("docs", "other")}, b""
    assert await session.fetch(url=f"{site.url}/one") == "home"
    assert session.needs == [Need("fetch", "docs.test"), Need("fetch", "other.test")]
    assert site.visits == ["docs.test/one", "docs.test/two", "other.test/"]
    session.refuses = {"fetch"}
    with pytest.raises(ToolError, match="said no"):
        await session.fetch(url=site.url.replace("docs", "refused"))
    assert lookups == ["docs.test", "docs.test", "other.test"]  # one for each request: what was checked is used


@pytest.mark.parametrize("host", ["docs.test", "localhost", "127.0.0.1", "2130706433"])
async def test_loopback_is_refused_by_default(site, host):
    with pytest.raises(ToolError, match="allow_private"):
        await Session({"fetch": web_fetch_tool()}).fetch(url=site.url.replace("docs.test", host))
    assert site.visits == []


async def test_a_redirect_is_checked_afresh(site, monkeypatch):
    verdicts = iter([True, False])
    monkeypatch.setattr(web, "is_public", lambda address: next(verdicts))
    site.pages["/out"] = 302, {"Location": "/"}, b""
    with pytest.raises(ToolError, match="allow_private"):
        await Session({"fetch": web_fetch_tool()}).fetch(url=f"{site.url}/out")
    assert site.visits == ["docs.test/out"]


def test_only_global_unicast_addresses_are_public():
    local = """127.0.0.2 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 ::1 ::
        fe80::1%eth0 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"""
    public = ["93.184.215.14", "2606:2800::1", "::ffff:93.184.215.14", "64:ff9b::5db8:d70e"]
    assert [address for address in local.split() + public if is_public(address)] == public


async def test_a_certificate_is_checked_against_the_name(session, site, tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=docs.test"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("docs.test")]), critical=False)
    pem, file = serialization.Encoding.PEM, tmp_path / "site.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    site.get_request = lambda: (tls.wrap_socket(site.socket.accept()[0], server_side=True), ("127.0.0.1", 0))
    monkeypatch.setattr(web, "_tls", lambda: ssl.create_default_context(cafile=file))
    assert await session.fetch(url=f"https://docs.test:{site.server_port}") == "home"
    with pytest.raises(ToolError, match="mismatch"):
        await session.fetch(url=f"https://other.test:{site.server_port}")


async def test_a_compressed_flood_is_cut(session, site):
    site.pages["/"] = 200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 10_000_000) * 1000
    text = await session.fetch(url=site.url)
    assert len(text) < 50_200 and text.endswith("[Only the first 3 MB were downloaded.]")


@pytest.mark.parametrize("body", [None, b"<p><b>x" * 400_000], ids=["stalled", "slow to parse"])
async def test_a_slow_page_is_given_up(session, site, monkeypatch, body):
    monkeypatch.setattr(web, "TIMEOUT", 0.3)
    site.pages["/"] = 200, HTML, body
    tasks = asyncio.all_tasks()
    with pytest.raises(ToolError, match=r"over 0\.3 seconds"):
        await session.fetch(url=site.url)
    assert asyncio.all_tasks() == tasks


@pytest.mark.parametrize(
    "page, words",
    [
        ((404, {}, b"no such page"), "404 Not Found.\nno such page"),
        ((200, {"Content-Type": "image/png"}, b"\x89PNG\0"), "image/png, which is not text"),
        ((302, {"Location": "/"}, b""), "redirects more than 10"),
        ((302, {"Location": "file:///nothing"}, b""), "http or https"),
        ((200, {"Content-Encoding": "gzip"}, b"not gzip"), "Could not fetch"),
    ],
)
async def test_a_bad_answer_is_explained(session, site, page, words):
    site.pages["/"] = page
    with pytest.raises(ToolError, match=words):
        await session.fetch(url=site.url)


@pytest.mark.parametrize(
    "url",
    ["", "docs.test", "ftp://docs.test", "http://[", "http://a.test:99999", "http://\ud800", "http://unknown.test"],
)
async def test_a_bad_url_is_explained(session, url):
    with pytest.raises(ToolError, match="URL"):
        await session.fetch(url=url)
