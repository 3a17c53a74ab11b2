"""What the web page reads and writes: the worklist, drafts, and a patient's earlier studies."""
