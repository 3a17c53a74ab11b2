"""One short key for the whole content of some records."""

import hashlib
import json

from pydantic_core import to_jsonable_python


def content_key(*records: object) -> str:
    """A SHA-256 of every field of the records, also of those that their `repr` hides."""
    content = json.dumps(records, default=to_jsonable_python, sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()
