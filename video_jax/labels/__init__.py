"""Reading and writing the label files of users and of their labelling tools."""
