"""What a user's function can reach, and how to undo what a call of it has changed."""
