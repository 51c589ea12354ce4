"""Distributed tracing from the caller to the worker, propagated by the W3C `traceparent` header.

The OpenTelemetry SDK is imported only if a service exports spans. Spans name commands, routes and
outcomes, never a task's content.
"""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

from opentelemetry.trace import (
    Span,
    SpanKind,
    StatusCode,
    Tracer,
    get_current_span,
    set_span_in_context,
    use_span,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

HEADER = "traceparent"

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")

_tracer: Tracer | None = None


def configure(service: str) -> None:
    """Export spans over OTLP/HTTP if the standard `OTEL_*` variables ask for it."""
    global _tracer
    if not _is_export_wanted():
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # `create` lets its argument override the environment, so the environment is merged in again.
    resource = Resource.create({"service.name": f"memind-{service}"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    _tracer = provider.get_tracer("memind_orchestrator")


def _is_export_wanted() -> bool:
    """As OpenTelemetry's specification says, a value that is not supported is logged and ignored."""
    if _variable("OTEL_SDK_DISABLED") == "true":
        return False
    exporters = {name.strip() for name in _variable("OTEL_TRACES_EXPORTER").split(",")} - {""}
    if exporters - {"otlp", "none"}:
        _log_unsupported("OTEL_TRACES_EXPORTER", "otlp, none")
    if not ("otlp" in exporters if exporters else any(map(_variable, _ENDPOINTS))):
        return False
    protocol = next(filter(_variable, _PROTOCOLS), None)
    if protocol and _variable(protocol) != "http/protobuf":
        _log_unsupported(protocol, "http/protobuf")
    return True


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _log_unsupported(name: str, supported: str) -> None:
    import structlog  # imported late, because the client imports this module and needs no logging

    structlog.get_logger().warning(
        "setting_unsupported", name=name, value=_variable(name), supported=supported
    )


def is_enabled() -> bool:
    return _tracer is not None


def traceparent_of(headers: Mapping[str, str] | None) -> str | None:
    """Find the header in any letter case: NATS preserves case, and clients differ."""
    return next((value for name, value in (headers or {}).items() if name.lower() == HEADER), None)


def start_span(name: str, kind: Literal["SERVER", "CONSUMER"], parent: str | None) -> Span:
    assert _tracer is not None
    return _tracer.start_span(
        name, TraceContextTextMapPropagator().extract({HEADER: parent or ""}), SpanKind[kind]
    )


def current_span(
    name: str, kind: Literal["SERVER", "CONSUMER"], parent: str | None
) -> AbstractContextManager[Span | None]:
    """Start a span and make it current for a block, so that commands sent in the block are its children."""
    if _tracer is None:
        return nullcontext()

    # Exceptions are not recorded, because their messages may quote a user's text.
    return use_span(
        start_span(name, kind, parent),
        end_on_exit=True,
        record_exception=False,
        set_status_on_exception=False,
    )


def mark_failed(span: Span, code: str) -> None:
    span.set_attribute("error.type", code)
    span.set_status(StatusCode.ERROR)


def headers(span: Span | None = None) -> dict[str, str] | None:
    """The headers that propagate `span` (by default the current span), or None outside a trace."""
    span = span or get_current_span()
    if not span.get_span_context().is_valid:
        return None
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, set_span_in_context(span))
    return {HEADER: carrier[HEADER]}
