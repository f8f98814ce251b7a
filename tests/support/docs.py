"""The examples in the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def fenced_blocks(text):
    """Each block's language and content."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def shell_example(page, words):
    [found] = [text for kind, text in fenced_blocks((ROOT / page).read_text()) if kind == "sh" and words in text]
    return found
