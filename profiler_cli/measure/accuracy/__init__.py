"""What models compute: their outputs, whether two agree, and how right they are."""
