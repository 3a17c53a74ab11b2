"""From a study to its result objects, in this process or in a model process."""
