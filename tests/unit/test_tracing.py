"""The standard OpenTelemetry variables. No test here ends a span, so nothing is exported."""

import os

import pytest
from structlog.testing import capture_logs

from memind_orchestrator.runtime import tracing

ENDPOINT = {"EXPORTER_OTLP_ENDPOINT": "http://collector.invalid"}


@pytest.fixture
def configure(monkeypatch):
    def configure(**variables):
        monkeypatch.setattr(tracing, "_tracer", None)
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_{name}", value)
        with capture_logs() as logs:
            tracing.configure("api")
        return [entry["name"] for entry in logs]

    return configure


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({}, "memind-api"),
        ({"SERVICE_NAME": "mine"}, "mine"),
        ({"RESOURCE_ATTRIBUTES": "service.name=ours"}, "ours"),
    ],
)
def test_the_service_can_be_named(configure, variables, name):
    configure(**ENDPOINT, **variables)
    assert tracing.start_span("span", "SERVER", None).resource.attributes["service.name"] == name


@pytest.mark.parametrize(
    ("variables", "is_enabled", "warned_of"),
    [
        ({}, False, []),
        (ENDPOINT | {"TRACES_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "http/protobuf"}, True, []),
        (ENDPOINT | {"TRACES_EXPORTER": "none"}, False, []),
        (ENDPOINT | {"SDK_DISABLED": "TRUE"}, False, []),
        (ENDPOINT | {"TRACES_EXPORTER": "zipkin"}, False, ["OTEL_TRACES_EXPORTER"]),
        (ENDPOINT | {"EXPORTER_OTLP_PROTOCOL": "grpc"}, True, ["OTEL_EXPORTER_OTLP_PROTOCOL"]),
    ],
)
def test_a_variable_is_honoured_or_named_in_the_log(configure, variables, is_enabled, warned_of):
    assert configure(**variables) == warned_of
    assert tracing.is_enabled() == is_enabled
