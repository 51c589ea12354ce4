"""The verbs of a transform: what each reads, and the arguments it takes."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from memind_schemas.base import Request
from memind_schemas.fields import Count

ArtifactFormat = Literal["text", "json", "json5", "jsonl", "markdown"]
JSON_FORMATS = ("json", "json5", "jsonl")


class NoArguments(Request):
    pass


class Amount(Request):
    n: Count = 10


class Span(Request):
    start: Count = 0
    end: Count | None = None


class LineSpan(Request):
    start_line: Count = 0
    end_line: Count | None = None


class Pattern(Request):
    pattern: str
    flags: Annotated[str, Meta(pattern=r"^[ims]*\Z")] = ""


class Query(Request):
    path: str


class Depth(Request):
    depth: Annotated[int, Meta(ge=1, le=6)] = 6


class Language(Request):
    lang: str | None = None


class Signature(NamedTuple):
    reads: Literal["text", "json", "markdown"]
    arguments: type[Request]
    keeps_format: bool = False
    """The verb selects lines, so its result is an artifact of the same format. Other verbs return JSON or text."""


VERBS: dict[str, Signature] = {
    "artifact_head": Signature("text", Amount, keeps_format=True),
    "artifact_tail": Signature("text", Amount, keeps_format=True),
    "artifact_grep": Signature("text", Pattern, keeps_format=True),
    "artifact_cat": Signature("text", Span, keeps_format=True),
    "artifact_extract": Signature("text", Pattern),
    "artifact_byte_length": Signature("text", NoArguments),
    "artifact_line_count": Signature("text", NoArguments),
    "artifact_estimate_tokens": Signature("text", NoArguments),
    "artifact_json_type": Signature("json", NoArguments),
    "artifact_json_keys": Signature("json", NoArguments),
    "artifact_json_length": Signature("json", NoArguments),
    "artifact_json_slice": Signature("json", Span),
    "artifact_json_get": Signature("json", Query),
    "artifact_json_pluck": Signature("json", Query),
    "artifact_json_filter": Signature("json", Query),
    "artifact_md_frontmatter": Signature("markdown", NoArguments),
    "artifact_md_headings": Signature("markdown", NoArguments),
    "artifact_md_sections": Signature("markdown", Depth),
    "artifact_md_code_blocks": Signature("markdown", Language),
    "artifact_md_links": Signature("markdown", LineSpan),
    "artifact_md_images": Signature("markdown", LineSpan),
    "artifact_md_text": Signature("markdown", LineSpan),
    "artifact_md_ast": Signature("markdown", LineSpan),
}
