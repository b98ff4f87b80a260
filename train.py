"""`python train.py --config=configs/voc.py` is `ssd-jax train --config=configs/voc.py`."""

import sys

from ssd_jax.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
