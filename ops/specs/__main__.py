"""Brings the generated files up to date, and names those that changed."""

from ops.specs.files import ROOT, generated, orphans

files = generated()
for path in orphans(files):
    path.unlink()
    print("removed", path.relative_to(ROOT))
for path, text in files.items():
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        print("wrote", path.relative_to(ROOT))
