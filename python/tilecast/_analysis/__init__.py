"""What is made of a profile's figures: its saved file, its roll-up by module, comparisons and advice."""
