"""The `train` command, which is another name for `woad_jax.main`."""

from woad_jax.main import main

if __name__ == "__main__":
    main()
