"""The decomposed scene model, its fitting, and the textured mesh made from it."""
