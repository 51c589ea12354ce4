"""How the gate settings in force change: by `gates set`, and by the settings that engines start with.

An engine's settings count only when it starts, and only those that have changed. So neither a takeover nor an
unchanged restart undoes anything.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from memind_schemas.codec import encode
from memind_schemas.errors import SETTING_PREFIX, Refusal
from memind_schemas.gates import Disagreement, GateSettings, GatesSnapshot, SetGates
from memind_schemas.routing import GatesConfigured, PrivateGates

NAMES = GateSettings.__struct_fields__

Digests = dict[str, str]
"""A digest of each setting's value, by the setting's name. Values can be compared without being kept."""


class EngineStart(NamedTuple):
    """The settings that an engine has started with, which the log has not taken into account yet."""

    settings: GateSettings
    predecessor: Digests
    """The settings of the previous engine with the same id. Empty if there was none."""
    predecessor_user_digests: frozenset[str] = frozenset()


class RegisteredEngine(NamedTuple):
    """An engine that is running, or that has stopped and whose successor has not started."""

    name: str
    is_running: bool
    kill_switch: bool
    digests: Digests
    start: EngineStart | None = None
    user_digests: frozenset[str] = frozenset()
    """A digest of each entry in its `ALLOWED_USERS`."""


def settings_of(gates: GatesConfigured) -> GateSettings:
    public = {name: value for name, value in asdict(gates).items() if name in NAMES}
    return GateSettings(**public, allowed_users=gates.private.ids if gates.private else ())


def digests_of(settings: GateSettings) -> Digests:
    return {name: _digest(value) for name, value in asdict(settings).items()}


def user_digests_of(settings: GateSettings) -> frozenset[str]:
    return frozenset(map(_digest, settings.allowed_users))


def snapshot(gates: GatesConfigured) -> GatesSnapshot:
    settings, recorded = settings_of(gates), _recorded(gates)
    return GatesSnapshot(
        **asdict(settings),
        version=gates.gates_version,
        kill_switch=gates.kill_switch,
        kill_switch_engines=gates.kill_switch_engines,
        overridden=_public_names(
            name for name, each in digests_of(settings).items() if each != recorded[name]
        ),
    )


def set_gates(
    gates: GatesConfigured, request: SetGates, engines: Iterable[RegisteredEngine]
) -> list[GatesConfigured]:
    before = settings_of(gates)
    wanted = replace(before, **{name: _normalised(name, value) for name, value in _given(request).items()})
    ends_kill_switch = gates.kill_switch and request.kill_switch == "off"
    changes_nothing = wanted == before and not ends_kill_switch
    if changes_nothing and gates.gates_version - request.expected_version in (0, 1):
        return []  # it may be a retry of the change that made this version
    if gates.gates_version != request.expected_version:
        raise Refusal(
            "version_conflict",
            f"expectedVersion: the gates are at version {gates.gates_version}; read them again",
        )
    if ends_kill_switch and (running := [e.name for e in engines if e.kill_switch and e.is_running]):
        raise Refusal(
            "invalid_request",
            f"killSwitch: {', '.join(running)} is running with {SETTING_PREFIX}KILL_SWITCH; restart it without",
        )
    held_by = None if ends_kill_switch or not gates.kill_switch else gates.kill_switch_engines
    return [_next_version(gates, wanted, _recorded(gates), held_by, request.reason)]


def follow_engines(gates: GatesConfigured, engines: Collection[RegisteredEngine]) -> list[GatesConfigured]:
    """Apply the changed settings of engines that have just started, in order, and the kill switch.

    An engine that stops keeps holding the kill switch until its successor starts, so that a crash never ends it.
    """
    holders = tuple(
        sorted(
            each.name
            for each in engines
            if each.kill_switch and (each.is_running or each.start or each.name in gates.kill_switch_engines)
        )
    )
    holders_changed = (bool(holders), holders) != (gates.kill_switch, gates.kill_switch_engines)
    starts = [(each, each.start) for each in engines if each.start]
    if not (starts or holders_changed):
        return []
    settings, recorded, changed_by = settings_of(gates), _recorded(gates), []
    for engine, start in starts:
        for name, digest in engine.digests.items():
            if digest not in (recorded[name], start.predecessor.get(name)):
                value = getattr(start.settings, name)
                if name == "allowed_users":
                    earlier = _user_digests_of_setting(recorded[name], engines)
                    value = _without_removed_users(value, earlier, settings.allowed_users)
                settings = replace(settings, **{name: value})
                recorded[name] = digest
                changed_by.append(engine.name)
    if changed_by:
        reason = f"the settings of {', '.join(dict.fromkeys(changed_by))}"
    elif holders_changed:
        reason = f"the kill switch of {', '.join(holders)}" if holders else "no engine has the kill switch"
    else:
        return []
    return [_next_version(gates, settings, recorded, holders or None, reason)]


def disagreements(engines: Iterable[RegisteredEngine]) -> list[Disagreement]:
    """The settings that the running engines were started with different values of."""
    groups: defaultdict[str, defaultdict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for engine in engines:
        if engine.is_running:
            for name, value in {"kill_switch": engine.kill_switch, **engine.digests}.items():
                groups[name][value].append(engine.name)
    return [
        Disagreement(SETTING_PREFIX + name.upper(), tuple(map(tuple, by_value.values())))
        for name, by_value in groups.items()
        if len(by_value) > 1
    ]


def _digest(value: object) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:32]


def _user_digests_of_setting(digest: str, engines: Iterable[RegisteredEngine]) -> frozenset[str]:
    """The entries of the `ALLOWED_USERS` that has this digest. Empty if no known engine has had that value."""
    for engine in engines:
        if engine.digests.get("allowed_users") == digest:
            return engine.user_digests
        if engine.start and engine.start.predecessor.get("allowed_users") == digest:
            return engine.start.predecessor_user_digests
    return frozenset()


def _without_removed_users(
    edited: Iterable[str], earlier_digests: frozenset[str], in_force: Iterable[str]
) -> tuple[str, ...]:
    """An edited `ALLOWED_USERS`, less those of its earlier users whom an erasure or `gates set` has removed."""
    removed = earlier_digests - set(map(_digest, in_force))
    return tuple(user for user in edited if _digest(user) not in removed)


def _recorded(gates: GatesConfigured) -> Digests:
    """The digest of each setting as an engine last recorded it. It defaults to that of the value in force."""
    recorded: Mapping[str, str] = gates.private.recorded if gates.private else {}
    return digests_of(settings_of(gates)) | dict(recorded)


def _next_version(
    gates: GatesConfigured,
    settings: GateSettings,
    recorded: Digests,
    held_by: tuple[str, ...] | None,
    reason: str,
) -> GatesConfigured:
    """The next version. `held_by` is None if the kill switch is off."""
    kill_switch = held_by is not None
    values, before = asdict(settings), asdict(settings_of(gates))
    changed = _public_names(name for name in NAMES if values[name] != before[name])
    users = values.pop("allowed_users")
    return GatesConfigured(
        **values,
        kill_switch=kill_switch,
        kill_switch_engines=held_by or (),
        gates_version=gates.gates_version + 1,
        changed=("killSwitch", *changed) if kill_switch != gates.kill_switch else changed,
        allowed_user_count=len(users),
        reason=reason,
        private=PrivateGates(users, recorded),
    )


def _given(request: SetGates) -> dict[str, Any]:
    return {name: value for name in NAMES if (value := getattr(request, name)) is not None}


def _normalised(name: str, value: Any) -> Any:
    """Normalise a list as the engine's settings do, so that equal lists compare equal."""
    if not isinstance(value, tuple):
        return value
    return tuple(sorted({each.lower() if name == "executors" else each for each in value}))


def _public_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(GateSettings.__struct_encode_fields__[NAMES.index(name)] for name in names)
