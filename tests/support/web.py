"""The coordinator's web server, as a script sees it."""

import urllib.request


def fetch(link, path, token=None, context=None):
    """`link` is what `jobctl web` printed."""
    base, own = link.strip().split("#token=")
    request = urllib.request.Request(
        base + path, headers={"Authorization": f"Bearer {own if token is None else token}"}
    )
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with opener.open(request, timeout=30) as response:
        return response.read().decode()
