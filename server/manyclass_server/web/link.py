"""The link that signs a browser in."""

import hmac


def read_token(token: str) -> str:
    """It only watches. Links end up in logs and histories, so they carry this one."""
    return hmac.new(token.encode(), b"manyclass read token", "sha256").hexdigest()[:32]


def sign_in_link(url: str, token: str, run: str | None = None) -> str:
    """A browser sends no fragment, so no proxy on the way sees this in an address."""
    return f"{url}/#{f'run={run}&' if run else ''}token={read_token(token)}"
