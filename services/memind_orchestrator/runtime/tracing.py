"""One trace from the caller to the worker, by W3C `traceparent`.

Nothing of OpenTelemetry is imported unless a service is given an OTLP endpoint, or the program around
the client uses it already. A span names commands, routes and outcomes, and never a task's content.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

HEADER = "traceparent"

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

_tracer: Tracer | None = None


def configure(service: str) -> None:
    """Export over OTLP/HTTP, as the standard `OTEL_*` variables say."""
    global _tracer
    if not any(map(os.environ.get, _ENDPOINTS)):
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": f"memind-{service}"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    _tracer = provider.get_tracer("memind_orchestrator")


def is_enabled() -> bool:
    return _tracer is not None


def traceparent_of(headers: Mapping[str, str] | None) -> str | None:
    """NATS keeps a header's letter case, and clients differ in theirs."""
    return next((value for name, value in (headers or {}).items() if name.lower() == HEADER), None)


def start_span(name: str, kind: Literal["SERVER", "CONSUMER"], parent: str | None) -> Span:
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    assert _tracer is not None
    return _tracer.start_span(
        name, TraceContextTextMapPropagator().extract({HEADER: parent or ""}), SpanKind[kind]
    )


def current_span(
    name: str, kind: Literal["SERVER", "CONSUMER"], parent: str | None
) -> AbstractContextManager[Span | None]:
    """A span that is current for a block, so that the commands sent there are its children."""
    if _tracer is None:
        return nullcontext()
    from opentelemetry.trace import use_span

    # An exception's text could hold a user's.
    return use_span(
        start_span(name, kind, parent),
        end_on_exit=True,
        record_exception=False,
        set_status_on_exception=False,
    )


def mark_failed(span: Span, code: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", code)
    span.set_status(StatusCode.ERROR)


def headers(span: Span | None = None) -> dict[str, str] | None:
    """What carries `span`, or the current one, to the next process. None if there is none."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry.trace import set_span_in_context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, set_span_in_context(span) if span else None)
    return {HEADER: carrier[HEADER]} if carrier else None
