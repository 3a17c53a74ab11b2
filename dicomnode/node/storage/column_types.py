"""Column types that give enums and validated records, in place of text and JSON."""

from enum import StrEnum
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from pydantic import TypeAdapter

Member = TypeVar("Member", bound=StrEnum)
Value = TypeVar("Value")


class EnumText(sa.TypeDecorator[Member], Generic[Member]):
    """An enum as plain text, so a new member needs no migration."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, enum: type[Member]) -> None:
        super().__init__()
        self.enum = enum

    def process_bind_param(self, value: Member | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Member | None:
        return None if value is None else self.enum(value)


class TypedJson(sa.TypeDecorator[Value], Generic[Value]):
    """A value of any type that pydantic can validate, as JSON."""

    impl = sa.JSON(none_as_null=True)
    cache_ok = True

    def __init__(self, value_type: type[Value]) -> None:
        super().__init__()
        self.value_type = value_type
        self._adapter = TypeAdapter(value_type)

    def process_bind_param(self, value: Value | None, dialect: sa.Dialect) -> Any:
        return None if value is None else self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Value | None:
        return None if value is None else self._adapter.validate_python(value)
