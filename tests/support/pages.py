"""Opening a page in a browser."""


def opened(browser, path, width):
    page, troubles = browser.new_page(viewport={"width": width, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.on("request", lambda r: r.url.startswith(("data:", path.as_uri())) or troubles.append(r))
    page.goto(path.as_uri())
    return page, troubles


def check_page(browser, path):
    """On a phone it must show every picture, fit, and take no user's text for markup."""
    page, troubles = opened(browser, path, 360)
    shown = page.evaluate("[...document.images].map(one => one.naturalWidth > 0)")
    assert shown and all(shown) and not troubles
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not page.query_selector("b, i")
