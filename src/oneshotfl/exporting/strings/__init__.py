"""Reading strings in ONNX, which PyTorch cannot trace. Needs the extra `[export]`.

Strings become arrays of code points, and all the rest is integer arithmetic. Each function names
the one that it mirrors, and tests hold the two equal.
"""
