"""Pictures of the findings. None holds a name, an ID or a date."""
