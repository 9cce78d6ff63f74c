"""`python -m scalable_pot` is the `scalable-pot` command."""

from scalable_pot._cli import main

if __name__ == "__main__":
    main(prog_name="scalable-pot")
