"""Our speed beside PyTorch's, stage by stage. Linux only.

    python -m benchmarks.speed [--data=DIR] [--stages loss vgg …] [--no-compile] [--json=FILE]

__main__, rows, table                the command; what it compares; its output
cases, pictures, inputs              what both sides are given
timing, processes                    medians; a process for each measurement, and its memory
ours, growth                         the JAX side
cores, commands                      the same on chosen cores, and as whole processes
peer, peer_models, peer_training     the PyTorch side, which never imports JAX
peer_finetune, its _model and _loss  the same for `finetune`
peer_onnx                            onnxruntime on our export
"""
