"""HTML to Markdown, as a program: a page can be built to keep a parser busy, and a thread could not be stopped.

It is run by its path, in isolated mode, with the page on stdin. Its arguments are the page's URL, its charset, and
where to import from.
"""

import sys
from contextlib import suppress
from urllib.parse import urljoin

_CLUTTER = "head, script, style, noscript, template, svg, iframe, nav, body > footer, [hidden], img[src^='data:']"


def to_markdown(html: bytes, url: str, charset: str | None) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser", from_encoding=charset)
    title = page.title.get_text(strip=True) if page.title else ""
    for tag in page.select(_CLUTTER):
        # A head that is never closed holds the body.
        if not (tag.name == "head" and tag.body):
            tag.extract()
    for attribute in ("href", "src"):
        for tag in page.select(f"[{attribute}]"):
            with suppress(ValueError):
                tag[attribute] = urljoin(url, str(tag[attribute]))
    if main := page.find("main"):
        page.clear()
        page.append(main)
    try:
        text = MarkdownConverter(heading_style="ATX", escape_underscores=False).convert_soup(page).strip()
    except RecursionError:
        text = page.get_text("\n", strip=True)
    return f"# {title}\n\n{text}" if title and not text.startswith("# ") else text


if __name__ == "__main__":
    sys.path += sys.argv[3:]
    markdown = to_markdown(sys.stdin.buffer.read(), sys.argv[1], sys.argv[2] or None)
    sys.stdout.buffer.write(markdown.encode(errors="replace"))
