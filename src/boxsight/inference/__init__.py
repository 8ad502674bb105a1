"""Running an exported graph: NumPy and OpenVINO, with no torch and no family."""
