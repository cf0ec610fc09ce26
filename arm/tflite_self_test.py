"""Run each bundle's .tflite files against its self-test, using only the documented format.

The SDK is not imported, so this runs on Python 3.9. Usage: python tflite_self_test.py DIRECTORY
"""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
from tflite_runtime.interpreter import Interpreter


def compute_max_errors(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    arrays = {
        name: np.frombuffer(
            files["arrays.bin"], entry["dtype"], int(np.prod(entry["shape"])), entry["offset"]
        ).reshape(entry["shape"])
        for name, entry in json.loads(files["manifest.json"])["arrays"].items()
    }
    for network, input_key, expected_key in (
        ("model", "self_test.inputs", "self_test.outputs"),
        ("generator", "self_test.inputs", "self_test.moves"),
        ("weeks", "self_test.week_inputs", "self_test.week_moves"),
    ):
        name = f"{network}.tflite"
        if name in files:
            inputs = arrays[input_key].astype(np.float32)
            interpreter = Interpreter(model_content=files[name])
            interpreter.resize_tensor_input(0, inputs.shape)
            interpreter.allocate_tensors()
            interpreter.set_tensor(0, inputs)
            interpreter.invoke()
            error = abs(
                interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
                - arrays[expected_key]
            )
            yield (error if network == "model" else error * arrays[f"{network}.columns"][1]).max()


max_errors = [
    error
    for path in sorted(Path(sys.argv[1]).glob("*.pcare"))
    for error in compute_max_errors(path)
]
print(json.dumps({"files": len(max_errors), "largest_error": float(np.max(max_errors))}))
