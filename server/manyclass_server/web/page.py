"""The dashboard's HTML: as a live page, or as a report that holds all it needs.

Both are `page.html` and the same modules. Nothing here loads FastAPI or imports plotly.
"""

import hashlib
import json
import re
from base64 import b64encode
from importlib.metadata import distribution
from pathlib import Path
from secrets import token_hex
from string import Template

from manyclass_core.status import RoundRecord, RunEvent, RunStatus, to_json

STATIC = Path(__file__).with_name("static")
PLOTLY = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


def live_page() -> tuple[str, str]:
    """The HTML, and the content security policy to send with it."""
    head = """<link rel="stylesheet" href="static/style.css">
<script type="module" src="static/live.js"></script>
<script defer id="plotly" src="plotly.js"></script>"""
    policy = _policy("'self'", "'self'", PLOTLY.read_text("utf-8"))
    return _page(head), f"{policy}; connect-src 'self'; frame-ancestors 'none'"


def report(run: RunStatus, rounds: list[RoundRecord], events: list[RunEvent]) -> str:
    """One file that shows a run with no server and no network."""
    nonce, plotly = token_hex(16), PLOTLY.read_text("utf-8")
    style = (STATIC / "style.css").read_text("utf-8")
    # With no "<", no name can end the element that holds it.
    record = to_json({"run": run, "rounds": rounds, "events": events}).replace("<", "\\u003c")
    policy = _policy(f"'nonce-{nonce}'", _source(style), plotly)
    return _page(f"""<meta http-equiv="Content-Security-Policy" content="{policy}">
<style>{style}</style>
<script type="application/json" id="record">{record}</script>
<script type="importmap" nonce="{nonce}">{json.dumps({"imports": _modules()})}</script>
<script type="module" nonce="{nonce}">import "report.js";</script>
<script nonce="{nonce}">{plotly}</script>""")


def _page(head: str) -> str:
    return Template(Path(__file__).with_name("page.html").read_text("utf-8")).substitute(head=head)


def _modules() -> dict[str, str]:
    """Each module as a URL that holds it. Such a URL has no folder, so imports go by bare name."""
    return {
        path.name: "data:text/javascript;base64,"
        + b64encode(path.read_bytes().replace(b'from "./', b'from "')).decode()
        for path in STATIC.glob("*.js")
    }


def _policy(scripts: str, styles: str, plotly: str) -> str:
    # As it loads, plotly adds an empty style element, which it fills by rule, and one for its maps.
    added = " ".join(map(_source, ["", *re.findall(r"textContent=`(\.maplibregl[^`]*)`", plotly)]))
    return (
        f"default-src 'none'; script-src {scripts}; style-src {styles} {added}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


def _source(text: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
