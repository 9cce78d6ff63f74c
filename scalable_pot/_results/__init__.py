"""What a run leaves: its result, the model for new rows, and exports."""
