"""Tools for plans that maintain a site's pages."""

from pathlib import Path

from memind_orchestrator.tools import Claim, tool


def _inside(workspace: Path, path: str) -> Path:
    """Authority is checked on the path as text, so following links safely is up to the tool."""
    file = (workspace / path).resolve()
    if not file.is_relative_to(workspace):
        raise ValueError("the path leads out of the workspace")
    return file


@tool(authority=[Claim("files", "{path}", "read")], replay_safe=True, artifact="markdown")
def read_page(workspace: Path, path: str) -> str:
    """Read a Markdown page."""
    return _inside(workspace, path).read_text()


@tool(authority=[Claim("files", "{path}", "update")])
def append_line(workspace: Path, path: str, line: str) -> str:
    """Add a line to the end of a file."""
    with _inside(workspace, path).open("a") as file:
        print(line, file=file)
    return path
