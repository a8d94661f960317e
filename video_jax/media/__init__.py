"""Reading and writing video and audio, from files, cameras and streams."""
