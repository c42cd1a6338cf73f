"""What a sweep prints, and the tables and pictures that it writes."""
