"""How the node last routed results. Commands use this, since the node may have been started with other flags."""

import json

from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.settings.model import Settings

_KEYS = {"ae_title", "pipeline", "send_to", "destinations", "replay_to"}


def record_routing(settings: Settings) -> None:
    """Leaves out logins, and URLs, which may hold one. Commands only need to know the kind of each destination."""
    kept = settings.model_dump(mode="json", include=_KEYS)
    for destination in kept["destinations"]:
        destination |= {key: "http://omitted" for key in ("stow_url", "webhook_url") if destination[key]}
        destination |= {"authorization": None, "tls": None}
    folder = DataFolder(settings.data_dir)
    folder.replace_file(folder.routing, json.dumps(kept, indent=2).encode())


def with_nodes_destinations(settings: Settings) -> Settings:
    """The settings, with the title, pipeline and destinations of the node's last start."""
    folder = DataFolder(settings.data_dir)
    folder.require_existing()
    recorded = Settings.model_validate_json(folder.routing.read_bytes())
    return settings.model_copy(update={key: getattr(recorded, key) for key in _KEYS})
