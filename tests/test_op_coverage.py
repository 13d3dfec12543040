"""The registry of ops against the page that lists them."""

import runpy
from pathlib import Path

GENERATOR = Path(__file__).parent.parent / "scripts" / "generate_ops_page.py"


def test_the_ops_page_is_current():
    generator = runpy.run_path(str(GENERATOR))
    assert generator["PAGE"].read_text() == generator["page"](), f"run python {GENERATOR}"
