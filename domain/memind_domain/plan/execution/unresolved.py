"""Steps that read stored outputs. The engine sends the node with its inputs, and the worker resolves it.

Both sides use the functions in `steps`, so a node has the same meaning and the same checks on either.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from rpds import HashTrieMap

from memind_domain.plan import predicates
from memind_domain.plan.execution import steps
from memind_domain.plan.execution.frames import Frame, Loop, concatenate
from memind_domain.plan.execution.program import Program
from memind_domain.plan.execution.reader import FrameReader
from memind_domain.plan.execution.state import Execution, enclosing_loop, evolve, outputs_of
from memind_domain.plan.references import references_in
from memind_schemas.execution import ArtifactRef
from memind_schemas.plan.content import Content, Provenance
from memind_schemas.plan.definitions import Branch, Call, Select, Transform
from memind_schemas.plan.execution import ExecutionStarted
from memind_schemas.plan.outputs import Output
from memind_schemas.plan.steps import NodeFailure, StepInput, StepPayload, StepSucceeded, Unresolved

MAX_LOADED_BYTES = 64 * 1024 * 1024
"""The most that one step may download, and that its references may read."""
DOWNLOAD_TIMEOUT_MS = 60_000


def unresolved_task(run: Execution, program: Program, frame: Frame) -> Unresolved:
    reader = FrameReader(run, frame)
    sources = filter(None, map(reader.frame_of, sorted(_nodes_read(program, frame))))
    inputs = tuple(StepInput(source.node, source.route, _outputs(run, reader, source)) for source in sources)
    timeout_ms = steps.timeout_ms_of(program, program.definitions[frame.node])
    task = Unresolved(_cut_down(program, frame.node), inputs, timeout_ms)
    if frame.item is not None:
        loop = enclosing_loop(run, frame)
        assert loop and loop.elements
        if loop.elements.stored:
            task = replace(task, elements=loop.elements, item=frame.item)
        else:
            task = replace(task, elements=Output((loop.elements.items[frame.item],)), item=0)
    if (size := sum(artifact.size for artifact in artifacts_of(task))) > MAX_LOADED_BYTES:
        raise NodeFailure("too_large", f"it reads {size} bytes of results; read at most {MAX_LOADED_BYTES}")
    return task


def _nodes_read(program: Program, frame: Frame) -> set[str]:
    definition = program.definitions[frame.node]
    if isinstance(definition, Branch | Select):
        return steps.words_in(definition)
    if for_each := program.loop_of(frame.node, frame.item):
        written = for_each.elements
    elif isinstance(definition, Call):
        written = definition.args
    else:
        written = program.topology.nodes[frame.node].definition
    return {str(reference["$ref"].get("node")) for _, reference in references_in(written)}


def _outputs(run: Execution, reader: FrameReader, source: Frame) -> tuple[Output, ...]:
    if source.output and source.output.stored:
        return outputs_of(run, source)
    return (output,) if (output := reader.output_of(source)) else ()


def _cut_down(program: Program, node: str) -> Content:
    """The plan with only this node and, for a transform, its source, whose tool gives the artifact's format."""
    content, definition = program.content, program.definitions[node]
    names = [node]
    if isinstance(definition, Transform) and definition.format is None:
        names.append(definition.source.reference.node)
    graph = replace(content.graph, nodes=tuple(program.topology.nodes[name] for name in names), edges=())
    calls = (program.definitions[name] for name in names)
    tools = tuple(program.tools[call.tool] for call in calls if isinstance(call, Call))
    return replace(content, graph=graph, tools=tools, provenance=Provenance())


def artifacts_of(task: Unresolved) -> Iterator[ArtifactRef]:
    """What the worker must download."""
    outputs = (task.elements, *(output for each in task.inputs for output in each.outputs))
    return (output.stored.artifact for output in outputs if output and output.stored)


def resolve(task: Unresolved, loaded: Mapping[str, Output]) -> StepPayload | StepSucceeded:
    """Given the stored outputs by SHA-256, return the work to do, or the result of a node that needs no more."""

    def load(output: Output) -> Output:
        return loaded[output.stored.artifact.sha256] if output.stored else output

    # Build a run for the reader. Frame 0 holds the loop, if the node is an item of one, and the others the inputs.
    node = task.content.graph.nodes[0].id
    loop = Loop(0, load(task.elements), HashTrieMap()) if task.elements else None
    frames = [Frame(0, node, (), HashTrieMap(), loop=loop)]
    for source in task.inputs:
        output = concatenate([*map(load, source.outputs)]) if source.outputs else None
        frames.append(Frame(len(frames), source.node, (source.route,), HashTrieMap(), output=output))
    visible = HashTrieMap({each.node: each.number for each in frames[1:]})
    run = evolve(None, ExecutionStarted("", "", "", node, task.content))
    run = replace(run, frames=HashTrieMap(dict(enumerate(frames))))
    frame = Frame(len(frames), node, (), visible, parent=0, item=task.item)
    reader = FrameReader(run, frame, max_bytes=MAX_LOADED_BYTES)

    assert run.program
    if for_each := run.program.loop_of(node, task.item):
        return StepSucceeded(steps.elements_of(for_each, reader))
    match run.program.definitions[node]:
        case Branch(evaluator=predicates.STRUCTURED) | Select(evaluator=predicates.STRUCTURED) as definition:
            return StepSucceeded(steps.structured_answer(definition, reader))
    return steps.payload_of(run.program, reader, node)
