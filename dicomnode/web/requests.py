"""What the routes of studies and drafts read from a request."""

from typing import Annotated, TypeVar

from fastapi import Path
from pydantic import BaseModel, Field, ValidationError

from dicomnode.errors import UsageError, describe_invalid
from dicomnode.web.sessions import Visitor

StudyId = Annotated[int, Path(ge=0, lt=2**31)]
Body = TypeVar("Body", bound=BaseModel)


class NamedRequest(BaseModel):
    """A request that goes into a record under someone's name."""

    name: str = Field(default="", max_length=64)
    """As typed on a page without logins. Nothing checks it."""

    def name_of(self, visitor: Visitor) -> str:
        printable = "".join(character if character.isprintable() else " " for character in self.name)
        return visitor.login or " ".join(printable.split())


def parse_body(body_type: type[Body], body: bytes) -> Body:
    """Reads JSON. Raises UsageError, which names what is wrong with it."""
    try:
        return body_type.model_validate_json(body)
    except ValidationError as error:
        raise UsageError(describe_invalid(error)[:300]) from error
