"""The dashboard's HTML: as a live page, or as a report that holds all it needs.

Both are `page.html` and the same modules. Nothing here loads FastAPI.
"""

import hashlib
import json
from base64 import b64encode
from pathlib import Path
from secrets import token_hex
from string import Template

from manyclass_core.status import RoundRecord, RunEvent, RunStatus, to_json

STATIC = Path(__file__).with_name("static")

_POLICY = (
    "default-src 'none'; script-src {scripts}; style-src {styles}; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)
LIVE_POLICY = (
    _POLICY.format(scripts="'self'", styles="'self'")
    + "; connect-src 'self'; frame-ancestors 'none'"
)


def live_page() -> str:
    return _page("""<link rel="stylesheet" href="static/style.css">
<script type="module" src="static/live.js"></script>""")


def report(run: RunStatus, rounds: list[RoundRecord], events: list[RunEvent]) -> str:
    """One file that shows a run with no server and no network."""
    nonce = token_hex(16)
    style = (STATIC / "style.css").read_text("utf-8")
    # With no "<", no name can end the element that holds it.
    record = to_json({"run": run, "rounds": rounds, "events": events}).replace("<", "\\u003c")
    policy = _POLICY.format(scripts=f"'nonce-{nonce}'", styles=_source(style))
    return _page(f"""<meta http-equiv="Content-Security-Policy" content="{policy}">
<style>{style}</style>
<script type="application/json" id="record">{record}</script>
<script type="importmap" nonce="{nonce}">{json.dumps({"imports": _modules()})}</script>
<script type="module" nonce="{nonce}">import "report.js";</script>""")


def _page(head: str) -> str:
    return Template(Path(__file__).with_name("page.html").read_text("utf-8")).substitute(head=head)


def _modules() -> dict[str, str]:
    """Each module as a URL that holds it. Such a URL has no folder, so imports go by bare name."""
    return {
        path.name: "data:text/javascript;base64,"
        + b64encode(path.read_bytes().replace(b'from "./', b'from "')).decode()
        for path in STATIC.glob("*.js")
    }


def _source(text: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
