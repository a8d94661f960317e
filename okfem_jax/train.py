"""The `train` command, which is another name for `okfem_jax.main`."""

from okfem_jax.main import main

if __name__ == "__main__":
    main()
