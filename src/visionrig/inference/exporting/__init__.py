"""A model as a file that needs no visionrig: ONNX, or a `torch.export` program."""
