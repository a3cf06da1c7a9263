"""What a transform becomes once it is bound to data: steps, and edits of a read plan."""
