"""What the commands of both methods share."""
