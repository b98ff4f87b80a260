"""Every check that needs an accelerator, as one command that needs no network. Linux only.

    python -m benchmarks.accelerator [--out=DIR] [--parts voc profile …] [--data=DIR]

__main__    the command
parts       the checks, most valuable first
job         one part's processes, time limit and saved result
inputs      generated photographs, and random weights
pack        VOC 2007 and a backbone's weights, in pieces that are small enough to send
score       the part that trains on those pieces over several calls, and records its mAP
"""
