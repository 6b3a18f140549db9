"""What a person does with a store: inspect it, edit it, and undo changes."""
