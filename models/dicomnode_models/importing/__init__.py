"""Makes bundles from models that were trained elsewhere."""
