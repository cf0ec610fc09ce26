"""Generate model.onnx and model.tflite from one computation graph."""
