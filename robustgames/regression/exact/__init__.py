"""The game with the exact costs of Eq. 7."""
