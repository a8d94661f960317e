"""The live path: from the frames of files and cameras to events."""
