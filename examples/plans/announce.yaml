planId: announce
target: {tenantId: t1, workspace: site-a}
request: Add the draft's title to the news
nodes:
  - {id: start, kind: entry}
  - id: draft
    kind: call
    definition:
      tool: read_page
      args: {path: draft.md}
      authority: [{capability: files, scope: draft.md, verb: read}]
      replaySafe: true
      onIndeterminate: retry
  - id: title
    kind: transform
    definition:
      source: {$ref: {node: draft}}
      steps: [{name: artifact_md_headings}]
      emit: {as: rows}
  - id: publish
    kind: call
    definition:
      tool: append_line
      args: {path: news.txt, line: {$ref: {node: title, path: text}}}
      authority: [{capability: files, scope: news.txt, verb: update}]
      replaySafe: false
      onIndeterminate: halt
edges:
  - {id: e1, from: start, to: draft}
  - {id: e2, from: draft, to: title}
  - {id: e3, from: title, to: publish}
