"""Parse the Markdown documentation, and run its examples."""

import itertools
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from support.paths import REPOSITORY_ROOT
from support.shell import run_shell

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = sorted(
    page
    for pattern in ("*.md", "docs/*.md", "egs2/*/*.md")
    for page in REPOSITORY_ROOT.glob(pattern)
)

_HEREDOC = re.compile(r"^cat > (?P<path>\S+) <<'EOF'\n(?P<body>.*?)^EOF\n", re.M | re.S)
_SEPARATOR_CHARACTERS = ";|&()\n"


@dataclass(frozen=True)
class CodeBlock:
    """A fenced code block. It is runnable if its fence has `run` after the language."""

    language: str
    is_runnable: bool
    code: str


def _parse_page(page):
    """Return the page's block-level Markdown tokens."""
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def _iterate_inline_tokens(page):
    for token in _parse_page(page):
        yield from token.children or ()


def find_code_blocks(page):
    """Return the page's fenced code blocks, in order."""
    blocks = []
    for token in _parse_page(page):
        if token.type == "fence":
            language, _, marker = token.info.partition(" ")
            blocks.append(CodeBlock(language, marker == "run", token.content))
    return blocks


def find_inline_code(page):
    """Return the text of each span in backticks."""
    return [token.content for token in _iterate_inline_tokens(page) if token.type == "code_inline"]


def find_link_targets(page):
    """Return the target of each link and image."""
    return [
        token.attrs.get("href") or token.attrs["src"]
        for token in _iterate_inline_tokens(page)
        if token.type in ("link_open", "image")
    ]


def read_table_rows(page):
    """Return a mapping from each heading to the rows (lists of cells) of the tables under it."""
    sections = {}
    rows = []
    for previous, token in itertools.pairwise(_parse_page(page)):
        if previous.type == "heading_open":
            rows = sections.setdefault(token.content.replace("`", ""), [])
        elif previous.type == "tr_open" and token.type == "td_open":
            rows.append([])
        elif previous.type == "td_open":
            rows[-1].append(token.content)
    return sections


def find_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    headings = read_table_rows(page)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_heredocs(script):
    """Return `(path, contents)` for each file that `script` writes with `cat > path <<'EOF'`."""
    return [(match["path"], match["body"]) for match in _HEREDOC.finditer(script)]


def split_commands(script):
    """Return the argument list of each simple command in a shell script.

    Comments, here-documents, redirections and leading variable assignments are removed. Variables
    are not expanded.
    """
    script = _HEREDOC.sub("", script).replace("\\\n", " ")
    script = re.sub(r"\s#.*", "", script)
    script = re.sub(r" >>? \S+", "", script)
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_SEPARATOR_CHARACTERS)
    lexer.whitespace = " "
    lexer.whitespace_split = True

    commands = []
    for is_separator, words in itertools.groupby(lexer, _is_separator):
        arguments = list(itertools.dropwhile(_is_command_prefix, words))
        if arguments and not is_separator:
            commands.append(arguments)
    return commands


def _is_separator(word):
    return not word.strip(_SEPARATOR_CHARACTERS)


def _is_command_prefix(word):
    return word == "do" or re.match(r"\w+=", word) is not None


def run_docs_page(page_name, directory, **variables):
    """Run the runnable blocks of `docs/<page_name>` as one script, and return the process."""
    script = ""
    for block in find_code_blocks(DOCS_DIRECTORY / page_name):
        if block.is_runnable and block.language == "python":
            script += f"python - <<'PYTHON'\n{block.code}PYTHON\n"
        elif block.is_runnable:
            script += block.code
    assert script, f"{page_name} has no runnable code block"
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return run_shell(script, directory, PATH=search_path, **variables)
