"""Render a page's template, with its previews embedded or in an assets directory."""

import base64
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from espnet_plugins.errors import CfsrError
from espnet_plugins.report.media.previews import PreviewSet
from espnet_plugins.utils.filesystem import atomic_path

PAGE_VERSION = 3
MAX_EMAIL_BYTES = 20 * 10**6
_MAX_EMBEDDED_BYTES = 350 * 10**6  # a browser keeps the entire page in memory
# Chromium takes minutes to parse one very long text node. A multiple of 3 needs no Base64 padding.
_BASE64_CHUNK_BYTES = 3 * 2**18
_PAGE_MARKERS = (
    b'<meta name="generator" content="cfsr',
    b"--ink: #1c2128; --quiet: #5f6975",  # the style sheet of 0.1.0, which had no generator tag
)
_MARKER_SEARCH_BYTES = 4096

# One clip's JSON data, which templates/clips.js renders.
type ClipRow = dict[str, object]


def validate_page_path(path: Path) -> None:
    """Check that writing a page to `path` would overwrite no file of the user's.

    Raises:
        CfsrError: If `path` exists, and is neither empty nor a page that cfsr wrote.
    """
    if path.is_file():
        with path.open("rb") as file:
            header = file.read(_MARKER_SEARCH_BYTES)
        if not header or any(marker in header for marker in _PAGE_MARKERS):
            return
    if path.exists():
        raise CfsrError(f"{path}: exists and is not a page written by cfsr; choose another path")


def write_page(
    path: Path,
    template_name: str,
    previews: PreviewSet,
    single_file: bool,
    embed_threshold_bytes: int = 0,
    **template_variables: Any,
) -> str:
    """Write a page and its previews, and return a message that names the output.

    Args:
        path: The HTML file to write.
        template_name: A file in the templates directory.
        previews: The previews to which `template_variables` refer.
        single_file: Whether to embed the previews regardless of `embed_threshold_bytes`.
        embed_threshold_bytes: The total size up to which previews are embedded by default.
        **template_variables: The template's context.

    Raises:
        CfsrError: If `path` is another file, or the previews are too large for `single_file`.
    """
    validate_page_path(path)
    # New previews are written before the page, and old ones are deleted after it. An interruption
    # therefore leaves either the old page or the new one, with all of its previews.
    previews.write_missing()
    obsolete_paths = previews.find_obsolete_paths()
    preview_paths = previews.get_paths()
    total_bytes = sum(preview_path.stat().st_size for preview_path in preview_paths)
    if single_file and total_bytes > _MAX_EMBEDDED_BYTES:
        raise CfsrError(
            f"{path}: the previews take {total_bytes / 1e6:.0f} MB, but a single file is limited "
            f"to {_MAX_EMBEDDED_BYTES / 1e6:.0f} MB; omit the single-file option to write them to "
            f"{previews.directory.name}/"
        )
    is_embedded = single_file or total_bytes <= embed_threshold_bytes
    embedded_paths = preview_paths if is_embedded else []
    template = _create_environment().get_template(template_name)
    html_chunks = template.generate(
        version=version("espnet_plugins"),
        assets_directory=None if is_embedded else previews.directory.name,
        embedded_files=[(file.name, _encode_base64(file)) for file in embedded_paths],
        **template_variables,
    )
    # A file name that is not valid UTF-8 contains surrogates, which `errors` replaces.
    with (
        atomic_path(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace") as output,
    ):
        output.writelines(html_chunks)
    if is_embedded:
        previews.remove_files([*obsolete_paths, *preview_paths])
        return f"Wrote {path}"
    previews.remove_files(obsolete_paths)
    return f"Wrote {path}; send it with {previews.directory.name}/"


def _create_environment() -> Environment:
    """Create the Jinja environment, which escapes every variable."""
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_inline_code"] = _format_inline_code
    return environment


def _format_inline_code(note: str) -> Markup:
    """Escape `note`, and convert its `backticks` to <code> elements."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(note))))


def _encode_base64(path: Path) -> Iterator[Markup]:
    """Yield the contents of a file as independently decodable Base64 chunks."""
    with path.open("rb") as file:
        while chunk := file.read(_BASE64_CHUNK_BYTES):
            yield Markup(base64.b64encode(chunk).decode())
