"""Opens checkpoints, boxsight's own and foreign ones: one file a format."""
