"""Works out what a folder holds: its files, its splits, and which images are copies of others."""
