"""`export --format onnx`. Private, and the only part that needs the extra `onnx`."""
