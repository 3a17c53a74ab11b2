"""What the administrator can set."""
