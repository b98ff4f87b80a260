"""`python -m ssd_jax` is `ssd-jax`."""

from ssd_jax.cli.main import main

if __name__ == "__main__":
    main()
