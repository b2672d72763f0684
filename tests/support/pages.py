"""Opening a page in a browser."""


def opened(browser, path, width):
    page, troubles = browser.new_page(viewport={"width": width, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.on("request", lambda r: r.url.startswith(("data:", path.as_uri())) or troubles.append(r))
    page.goto(path.as_uri())
    return page, troubles
