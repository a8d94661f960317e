"""What WOAD and OKFEM share: video, labels, networks, features, training and reports."""
