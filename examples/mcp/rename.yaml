planId: rename
request: Acme is now Acme Cloud. Rename it in the docs, mend the test, and commit.
target: {tenantId: t1, workspace: notes}
nodes:
  - {id: start, kind: entry}

  # List the Markdown files. The listing is untrusted text, so each name is checked before a call may use it.
  - id: listing
    kind: call
    definition:
      tool: fs.list_directory
      args: {path: docs}
      authority: [{capability: files, scope: docs, verb: list}]
      replaySafe: true
      onIndeterminate: retry
  - id: names
    kind: transform
    definition:
      source: {$ref: {node: listing, path: content}}
      format: text
      steps: [{name: artifact_extract, args: {pattern: '^\[FILE\] (.+\.md)$'}}]
  - id: pages
    kind: validate
    definition:
      source: {$ref: {node: names, select: all}}
      fields: {value: {pattern: '[a-z0-9-]{1,60}\.md'}}

  # Change each. A repeat would write "Acme Cloud Cloud", so a call that is interrupted halts the run.
  - id: edit
    kind: call
    definition:
      tool: fs.edit_file
      forEach: {in: {$ref: {node: pages, select: all}}, maxItems: 50}
      args:
        path: {$text: [docs/, {$ref: {node: $item, path: value}}]}
        edits: [{oldText: Acme, newText: Acme Cloud}]
      authority:
        - {capability: files, scope: docs/*, verb: read}
        - {capability: files, scope: docs/*, verb: update}
      replaySafe: false
      onIndeterminate: halt

  # Have a coding agent mend the test. The files that it reports are untrusted too.
  - id: mend
    kind: agent
    definition:
      executor: aider
      instruction:
        $text:
          - "The titles of these pages in docs now end with Acme Cloud: "
          - {$ref: {node: pages, select: all, path: value}}
          - ". Mend test_titles.py so that it expects that."
      allowTestChanges: true
      maxAttempts: 3
      maxCostUsd: 0.5
  - id: tests
    kind: validate
    definition:
      source: {$ref: {node: mend, path: filesChanged}}
      fields: {path: {pattern: 'test_[a-z_]{1,60}\.py'}}

  # Commit.
  - id: add_docs
    kind: call
    definition:
      tool: git.git_add
      args: {repo_path: ., files: [docs]}
      authority: [{capability: git, scope: index, verb: update}]
      replaySafe: true
      onIndeterminate: retry
  - id: add_tests
    kind: call
    definition:
      tool: git.git_add
      args: {repo_path: ., files: {$ref: {node: tests, select: all, path: path}}}
      authority: [{capability: git, scope: index, verb: update}]
      replaySafe: true
      onIndeterminate: retry
  - id: commit
    kind: call
    definition:
      tool: git.git_commit
      args: {repo_path: ., message: Rename Acme to Acme Cloud}
      authority: [{capability: git, scope: commits, verb: create}]
      replaySafe: false
      onIndeterminate: halt
edges:
  - {id: e1, from: start, to: listing}
  - {id: e2, from: listing, to: names}
  - {id: e3, from: names, to: pages}
  - {id: e4, from: pages, to: edit}
  - {id: e5, from: edit, to: mend}
  - {id: e6, from: mend, to: tests}
  - {id: e7, from: tests, to: add_docs}
  - {id: e8, from: add_docs, to: add_tests}
  - {id: e9, from: add_tests, to: commit}
