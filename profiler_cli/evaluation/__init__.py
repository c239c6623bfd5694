"""What models compute: their outputs, and whether two agree."""
