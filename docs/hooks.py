"""MkDocs hooks that make the pages render in the same way on the site and on GitHub."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """Remove the backslash before ``|`` in the code spans of table rows.

    GitHub requires that backslash, but Python-Markdown would display it.
    """
    return "\n".join(
        _unescape_pipes(line) if line.startswith("|") else line for line in markdown.split("\n")
    )


def _unescape_pipes(table_row: str) -> str:
    return re.sub(r"(`+).+?\1", lambda span: span[0].replace(r"\|", "|"), table_row)
