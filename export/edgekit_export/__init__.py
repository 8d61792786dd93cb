"""The compiler: ONNX to Relax, graph rewrites, the memory plan, the C driver and the bundle. It knows no model."""
