"""The running node: listener, spool, index, the life of a study, and durable jobs."""
