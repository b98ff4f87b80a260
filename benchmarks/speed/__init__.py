"""Our speed beside torchvision's, stage by stage. Linux only.

    python -m benchmarks.speed [--data=DIR] [--stages loss vgg …] [--no-compile] [--json=FILE]

__main__, rows, table                the command; what it compares; its output
cases, pictures, inputs              what both sides are given
timing, processes                    medians; a process for each measurement, and its memory
ours, growth                         the JAX side
peer, peer_models, peer_training     the PyTorch side, which never imports JAX
"""
