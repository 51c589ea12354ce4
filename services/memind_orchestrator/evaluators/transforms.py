"""Applies a transform's verbs to an artifact, each to the result of the one before."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import json5
import msgspec

from memind_domain.plan.digest import canonical
from memind_orchestrator.evaluators import markdown
from memind_orchestrator.evaluators.patterns import compile_pattern, finder
from memind_schemas.plan.steps import ReadArtifact
from memind_schemas.plan.values import Json
from memind_schemas.plan.verbs import VERBS, ArtifactFormat, Pattern, Query

_BYTES_PER_TOKEN = 4
_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


@dataclass(frozen=True)
class _Artifact:
    text: str
    format: ArtifactFormat

    @property
    def lines(self) -> list[str]:
        return self.text.replace("\r\n", "\n").removesuffix("\n").split("\n") if self.text else []

    @property
    def data(self) -> Json:
        if self.format == "jsonl":
            return [msgspec.json.decode(line) for line in self.lines if line.strip()]
        return json5.loads(self.text) if self.format == "json5" else msgspec.json.decode(self.text)

    @property
    def records(self) -> list[Json]:
        return data if isinstance(data := self.data, list) else [data]


def _of_result(result: Json) -> _Artifact:
    """Turn one verb's result into the next verb's input. A list becomes JSON Lines."""
    if isinstance(result, list):
        return _Artifact(b"\n".join(map(canonical, result)).decode(), "jsonl")
    return _Artifact(canonical(result).decode(), "json")


def _keys(artifact: _Artifact) -> list[str]:
    return list(
        dict.fromkeys(key for record in artifact.records if isinstance(record, dict) for key in record)
    )


def _pluck(artifact: _Artifact, query: Query) -> list[Json]:
    return [match for matches in map(finder(query), artifact.records) for match in matches]


def _extract(artifact: _Artifact, pattern: Pattern) -> list[Json]:
    """From each line that matches: a record of the named groups, or else the first group, or else the match."""
    compiled = compile_pattern(pattern)
    matches = filter(None, map(compiled.search, artifact.lines))
    return [match.groupdict() or match[min(compiled.groups, 1)] for match in matches]


_APPLY: dict[str, Callable[[_Artifact, Any], Json]] = {
    "artifact_head": lambda it, amount: it.lines[: amount.n],
    "artifact_tail": lambda it, amount: it.lines[-amount.n :] if amount.n else [],
    "artifact_grep": lambda it, pattern: list(filter(compile_pattern(pattern).search, it.lines)),
    "artifact_cat": lambda it, span: it.lines[span.start : span.end],
    "artifact_extract": _extract,
    "artifact_byte_length": lambda it, _: len(it.text.encode()),
    "artifact_line_count": lambda it, _: len(it.lines),
    "artifact_estimate_tokens": lambda it, _: math.ceil(len(it.text.encode()) / _BYTES_PER_TOKEN),
    "artifact_json_type": lambda it, _: _JSON_TYPES.get(type(it.data), "number"),
    "artifact_json_keys": lambda it, _: _keys(it),
    "artifact_json_length": lambda it, _: len(it.records),
    "artifact_json_slice": lambda it, span: it.records[span.start : span.end],
    "artifact_json_get": lambda it, query: finder(query)(it.data),
    "artifact_json_pluck": _pluck,
    "artifact_json_filter": lambda it, query: list(filter(finder(query), it.records)),
    "artifact_md_frontmatter": lambda it, _: markdown.front_matter(it.text),
    "artifact_md_headings": lambda it, _: markdown.headings(it.text),
    "artifact_md_sections": lambda it, limit: markdown.sections(it.text, limit.depth),
    "artifact_md_code_blocks": lambda it, only: markdown.code_blocks(it.text, only.lang),
    "artifact_md_links": lambda it, span: markdown.links(it.text, span),
    "artifact_md_images": lambda it, span: markdown.images(it.text, span),
    "artifact_md_text": lambda it, span: markdown.plain_text(it.text, span),
    "artifact_md_ast": lambda it, span: markdown.tree(it.text, span),
}


def apply(payload: ReadArtifact) -> Json:
    result: Json = payload.text.removeprefix("\ufeff")  # A BOM breaks JSON and a first heading.
    artifact = _Artifact(result, payload.format)
    for operation in payload.operations:
        verb = VERBS[operation.name]
        result = _APPLY[operation.name](artifact, msgspec.convert(operation.args, verb.arguments))
        if verb.keeps_format:
            artifact = _Artifact("".join(line + "\n" for line in result), artifact.format)
        else:
            artifact = _Artifact(result, "text") if isinstance(result, str) else _of_result(result)
    return result
