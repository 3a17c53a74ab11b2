"""`dicomnode export-reviews`."""

from pathlib import Path
from typing import Annotated

import typer

from dicomnode.errors import UsageError
from dicomnode.system.console import say
from dicomnode.system.options import Config, DataDir


def export_reviews(
    out: Annotated[Path, typer.Option(help="The training set's folder. A later export adds to it.", file_okay=False)],
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Write the reports that readers released as a training set. The node may be running."""
    from dicomnode.node.admin.existing import existing_node
    from dicomnode.settings.model import load_settings
    from dicomnode_models.data import reviews
    from dicomnode_prostate.pipeline import ProstatePipeline

    with existing_node(load_settings(config, data_dir=data_dir)) as node:
        if not isinstance(node.pipeline, ProstatePipeline):
            raise UsageError(f"this exports prostate studies, but the settings name '{node.settings.pipeline}'")
        tally = reviews.export_reviews(node, out)
    say(*tally.notes)
    if tally.written or tally.unchanged:
        say(f"Exams written to {out}: {tally.written}. Exams that were there already: {tally.unchanged}.")
        say(f"Biopsies teach more than categories. Add them to {out / 'index.csv'}, or use --biopsies.")
        say("The folder names patients, so keep it as you keep patient data.")
    else:
        say("Nothing was written, as the node holds no released review that can be exported.")
