"""What every layer may use: kernel compilation, seeded hashes and the north-west corner rule."""
