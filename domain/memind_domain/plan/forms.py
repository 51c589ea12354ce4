"""Writes the type of a definition in brief, for the author of a plan."""

from functools import cache

from msgspec import inspect

from memind_domain.plan.quoting import quote

_SCALAR_NAMES: dict[type, str] = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
}


@cache
def form_of(annotation: object) -> str:
    """Every key and every value that a type allows. `?` marks an optional key."""
    return _form(inspect.type_info(annotation))


def _form(kind: inspect.Type) -> str:
    match kind:
        case inspect.StructType():
            tag = [f"{kind.tag_field}: {quote(kind.tag)}"] if kind.tag_field else []
            keys = (
                f"{key.encode_name}{'' if key.required else '?'}: {_form(key.type)}" for key in kind.fields
            )
            return "{" + ", ".join([*tag, *keys]) + "}"
        case inspect.UnionType():
            return " | ".join(_form(each) for each in kind.types if not isinstance(each, inspect.NoneType))
        case inspect.LiteralType():
            return " | ".join(map(quote, kind.values))
        case inspect.VarTupleType():
            return f"[{_form(kind.item_type)}, ...]"
        case inspect.DictType():
            return f"{{NAME: {_form(kind.value_type)}, ...}}"
        case inspect.Metadata():
            return _form(kind.type)
    return _SCALAR_NAMES.get(type(kind), "any JSON")
