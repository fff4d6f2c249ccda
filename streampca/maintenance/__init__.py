"""Looking after a store: removal, history, checks and compaction."""
