"""ONNX graphs: tracing a torch detector into one, and changing one for deployment."""
