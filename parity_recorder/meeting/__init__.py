"""What two training runs are compared on. They meet at each optimizer step, however each cut up its work."""
