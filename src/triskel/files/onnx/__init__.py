"""ONNX files: reading them, describing them without their weights, and loading one weight."""
