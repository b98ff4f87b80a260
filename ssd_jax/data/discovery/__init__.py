"""What a folder holds: its files, their layout, its splits and its copies."""
