"""What the node keeps: its index, its spool and its result folders."""
