"""How the node last routed results. Commands use this, since the node may have been started with other flags."""

import json

from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.node.storage.durable import write_files
from dicomnode.settings.model import Settings

_NAME = "routing.json"
_KEYS = {"ae_title", "pipeline", "send_to", "destinations", "replay_to"}


def record_routing(settings: Settings) -> None:
    """With no login and no URL, which may hold one. Commands only need to know the kind of each destination."""
    kept = settings.model_dump(mode="json", include=_KEYS)
    for destination in kept["destinations"]:
        destination |= {key: "http://omitted" for key in ("stow_url", "webhook_url") if destination[key]}
        destination |= {"authorization": None, "tls": None}
    write_files(settings.data_dir, {f"{_NAME}.part": json.dumps(kept, indent=2).encode()})
    (settings.data_dir / f"{_NAME}.part").replace(settings.data_dir / _NAME)


def with_nodes_destinations(settings: Settings) -> Settings:
    DataFolder(settings.data_dir).require_existing()
    recorded = Settings.model_validate_json((settings.data_dir / _NAME).read_bytes())
    return settings.model_copy(update={key: getattr(recorded, key) for key in _KEYS})
