"""The Markdown verbs of transforms. Lines count from zero, and a range excludes its end."""

from collections.abc import Iterator

import msgspec
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from mdit_py_plugins.front_matter import front_matter_plugin

from memind_schemas.plan.files import load_yaml
from memind_schemas.plan.values import Json, JsonObject
from memind_schemas.plan.verbs import LineSpan

_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"]).use(front_matter_plugin)
_WHOLE = LineSpan()


def _document(text: str) -> SyntaxTreeNode:
    return SyntaxTreeNode(_PARSER.parse(text))


def _line(node: SyntaxTreeNode) -> int:
    """The line on which a node's block begins. The parser gives inline nodes no line of their own."""
    if node.is_root or node.parent is None:
        return 0
    return node.map[0] if node.map else _line(node.parent)


def _within(node: SyntaxTreeNode, span: LineSpan) -> bool:
    return span.start_line <= _line(node) and (span.end_line is None or _line(node) < span.end_line)


def _find(text: str, *types: str, span: LineSpan = _WHOLE) -> Iterator[SyntaxTreeNode]:
    return (node for node in _document(text).walk() if node.type in types and _within(node, span))


def _words(node: SyntaxTreeNode) -> str:
    if node.type in ("text", "code_inline", "fence", "code_block"):
        return node.content.removesuffix("\n")
    return "\n" if node.type in ("softbreak", "hardbreak") else "".join(map(_words, node.children))


def front_matter(text: str) -> Json:
    block = next(_find(text, "front_matter"), None)
    return msgspec.to_builtins(load_yaml(block.content)) if block else None


def headings(text: str) -> list[JsonObject]:
    return [
        {"depth": int(node.tag[1]), "text": _words(node), "line": _line(node)}
        for node in _find(text, "heading")
    ]


def sections(text: str, depth: int) -> list[JsonObject]:
    """Each heading down to `depth`, with its text up to the next heading of the same or a higher level."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    found = [heading for heading in headings(text) if heading["depth"] <= depth]
    described = []
    for index, heading in enumerate(found, 1):
        start = heading["line"]
        end = next(
            (later["line"] for later in found[index:] if later["depth"] <= heading["depth"]), len(lines)
        )
        extent = {"startLine": start, "endLine": end, "content": "\n".join(lines[start:end])}
        described.append({"depth": heading["depth"], "heading": heading["text"], **extent})
    return described


def code_blocks(text: str, language: str | None) -> list[JsonObject]:
    blocks = (
        {"lang": node.info.strip().partition(" ")[0], "code": node.content, "line": _line(node)}
        for node in _find(text, "fence", "code_block")
    )
    return [block for block in blocks if language in (None, block["lang"])]


def links(text: str, span: LineSpan) -> list[JsonObject]:
    return [{"text": _words(node), "url": node.attrs["href"]} for node in _find(text, "link", span=span)]


def images(text: str, span: LineSpan) -> list[JsonObject]:
    return [{"alt": _words(node), "url": node.attrs["src"]} for node in _find(text, "image", span=span)]


def plain_text(text: str, span: LineSpan) -> str:
    return "\n".join(map(_words, _find(text, "inline", "fence", "code_block", span=span)))


def tree(text: str, span: LineSpan) -> list[JsonObject]:
    return [_branch(block) for block in _document(text).children if _within(block, span)]


def _branch(node: SyntaxTreeNode) -> JsonObject:
    inside = {"children": list(map(_branch, node.children))} if node.children else {"content": node.content}
    return {"type": node.type, "tag": node.tag, "line": _line(node), **node.attrs, **inside}
